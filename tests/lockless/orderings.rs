//! Checks the files of `src/lockless` with loom, which runs every interleaving and lets a load see any value that the
//! memory model allows. The same files are compiled again with each ordering weakened, and then every check must fail.

#![expect(clippy::duplicate_mod, reason = "each variant has its own atomics")]

macro_rules! variant {
    ($(#[$outcome:meta])? $name:ident, $acquire:ident, $release:ident) => {
        #[path = "../../src/lockless"]
        mod $name {
            mod countdown;
            mod stamp;

            mod atomic {
                pub use loom::sync::atomic::Ordering::{$acquire as Acquire, $release as Release, Relaxed};
                pub use loom::sync::atomic::{AtomicU64, AtomicUsize};
            }

            // loom's `Cell` panics at two accesses that nothing orders. Its threads all run on one of the system's.
            use loom::{cell::Cell, thread};
            use std::rc::Rc;

            /// As in a copy that helpers share: another job is added while the first one's parts are being done.
            #[test]
            $(#[$outcome])?
            fn whoever_waits_for_a_countdown_sees_every_part() {
                loom::model(|| {
                    let shared = Rc::new((countdown::Countdown::default(), [Cell::new(0), Cell::new(0)]));
                    for (part, amount) in [(0, 3), (1, 5)] {
                        shared.0.add(amount);
                        let shared = shared.clone();
                        thread::spawn(move || {
                            shared.1[part].set(amount);
                            shared.0.finish(amount);
                        });
                    }
                    while !shared.0.is_zero() {
                        thread::yield_now();
                    }
                    assert_eq!(shared.1.each_ref().map(Cell::get), [3, 5]);
                });
            }

            fn check_stamp(read: fn(&stamp::Stamp) -> u64) {
                loom::model(move || {
                    let shared = Rc::new((stamp::Stamp::from(0), Cell::new(0)));
                    let reader = shared.clone();
                    thread::spawn(move || {
                        if read(&reader.0) == 1 {
                            assert_eq!(reader.1.replace(8), 7);
                        }
                    });
                    shared.1.set(7);
                    shared.0.set(1);
                });
            }

            /// As in a read of imported memory, which skips the barrier that another thread has issued.
            #[test]
            $(#[$outcome])?
            fn whoever_gets_a_stamp_sees_what_it_vouches_for() {
                check_stamp(stamp::Stamp::get);
            }

            /// As in the free of a scheduler, whose backend another thread has made let go of its tensors.
            #[test]
            $(#[$outcome])?
            fn whoever_replaces_a_stamp_sees_what_it_vouches_for() {
                check_stamp(|stamp| stamp.replace(2));
            }
        }
    };
}

variant!(as_written, Acquire, Release);
variant!(
    #[should_panic = "Causality violation"]
    without_acquire,
    Relaxed,
    Release
);
variant!(
    #[should_panic = "Causality violation"]
    without_release,
    Acquire,
    Relaxed
);
