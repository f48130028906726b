use super::*;
use crate::driver::{Access, Driver};
use crate::transfer::pinned::Pinned;
use crate::transfer::ring::Ring;
use crate::transfer::trial::{self, Routes, Times};
use std::time::Duration;

/// Uses every driver call while those in `failing` fail, checks the bytes, and returns the calls and the messages.
fn life(failing: Range<usize>) -> (usize, Vec<String>) {
    let rig = Rig::new(&[("FERRY_STAGING_PIECE", "256K")]);
    rig.double.state().failing = failing.clone();
    let (rig, (mut buffer, weights)) = (rig.warmed(), model());
    (0..3).for_each(|_| rig.pass(&mut buffer, &weights));
    let mut back = vec![0; buffer.len()];
    rig.batch(Get, &mut back, &weights);
    assert!(back == buffer, "{failing:?}");
    rig.release(&buffer);
    assert!(failing.len() > 1 || rig.locked(&buffer) == 0, "{failing:?}");
    (0..2).for_each(|_| drop(rig.router.pinned_memory(MIB)));
    let mut state = rig.double.state();
    // The double is leaked.
    state.memory = Vec::new();
    (state.calls, rig.said.lock().clone())
}

#[test]
fn whichever_driver_call_fails_the_bytes_arrive_and_each_loss_is_reported_once() {
    let (calls, said) = life(0..0);
    assert!(calls > 20 && said.is_empty());
    for call in 0..calls {
        assert!(life(call..call + 1).1.len() <= 1, "call {call}");
        let mut said = life(call..usize::MAX).1;
        assert!(!said.is_empty() || call == calls - 1, "from call {call} on");
        said.iter_mut().for_each(|message| message.truncate(message.find(':').expect("it gives a reason")));
        assert!(said.iter().enumerate().all(|(at, message)| !said[..at].contains(message)), "{said:?}");
    }
}

#[test]
fn a_broken_driver_is_not_asked_again() {
    assert_eq!(life(0..usize::MAX).0, 3, "once each for staging, locking and pinned buffers");
}

#[test]
fn unproven_hardware_takes_the_plain_route_until_a_trial_and_after_a_bad_one() {
    let rig = Rig::new(&[]);
    (rig.double.state().unproven, rig.double.state().garbles) = (true, true);
    let mut host = random(RING_PAYS_AFTER, 1);
    rig.copy(QUEUED, Set, &mut host, 0);
    assert!(rig.port.routes.get().is_none() && rig.double.state().calls == 0);
    rig.copy(BLOCKING, Set, &mut host, 0);
    assert!(rig.holds(0, &host));
    assert_eq!((rig.port.routes.get(), rig.said.lock().len()), (Some(&Routes::default()), 1));
    let (mut buffer, weights) = model();
    (0..3).for_each(|_| rig.pass(&mut buffer, &weights));
    assert_eq!(rig.locked(&buffer), 0);
}

#[test]
fn unproven_hardware_takes_only_the_routes_that_passed() {
    let rig = Rig::new(&[]);
    rig.double.state().unproven = true;
    rig.port.routes.get_or_init(|| Routes { staged_uploads: true, ..Routes::default() });
    let rig = rig.warmed();
    rig.copy(BLOCKING, Get, &mut vec![0; MIB], 0);
    assert_eq!(rig.pageable(), MIB);
}

#[test]
fn a_trial_times_every_route_of_a_sound_device_and_stays_inside_its_scratch() {
    let double = Double::leak(trial::BYTES);
    let context = double.current().expect("nothing fails").expect("there is one");
    let mut ring = Ring::new(Pinned::new(double, context, 2 * MIB, Access::ReadWrite).expect("nothing fails"), MIB, 2);
    let scratch = Part { tensor: 0, host: std::ptr::null_mut(), rows: Rows::one(0, trial::BYTES) };
    // SAFETY: the device has these bytes, and a trial brings its own host memory.
    let times = unsafe { trial::measure(double, context, &mut ring, &Queue(double, BLOCKING), scratch) };
    assert!([times.staged_upload, times.staged_download, times.locked_upload].iter().all(Option::is_some));
}

#[test]
fn a_route_passes_only_if_it_is_right_and_clearly_faster() {
    let time = |millis| Some(Duration::from_millis(millis));
    let times = Times {
        plain_upload: time(100),
        plain_download: time(50),
        staged_upload: time(60),
        staged_download: time(49),
        locked_upload: None,
    };
    assert_eq!(Routes::judge(&times), Routes { staged_uploads: true, staged_downloads: false, locking: false });
}
