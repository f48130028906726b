use super::*;

#[test]
fn a_ring_is_made_only_once_it_pays_and_only_for_large_pageable_copies() {
    let rig = Rig::new(&[]);
    rig.copy(BLOCKING, Set, &mut random(MIB, 0), 0);
    assert_eq!((rig.pageable(), rig.double.state().locks.len()), (MIB, 0));
    let rig = rig.warmed();
    assert_eq!(rig.pageable(), 0);
    rig.copy(BLOCKING, Set, &mut random(MIN_BYTES - 1, 0), 0);
    assert_eq!(rig.pageable(), MIN_BYTES - 1);

    let pinned = rig.router.pinned_memory(MIB).expect("the double locks it");
    // SAFETY: the memory has this many bytes, and outlives the slice.
    let host = unsafe { std::slice::from_raw_parts_mut(pinned.data(), MIB) };
    rig.copy(QUEUED, Set, host, 0);
    host.fill(9);
    rig.double.state().finish(QUEUED);
    assert!(rig.holds(0, host), "pinned memory is read in place, when the copy runs");
}

#[test]
fn staging_and_fast_pinning_have_switches() {
    let rig = Rig::new(&[("FERRY_STAGING", "off"), ("FERRY_FAST_PINNING", "0")]).warmed();
    assert!(rig.router.pinned_memory(MIB).is_none());
    assert_eq!((rig.pageable(), rig.double.state().calls), (RING_PAYS_AFTER, 0));
}

#[test]
fn blocking_copies_of_any_shape_are_complete_on_return() {
    let rows = |size, count, gap| Rows { offset: 77, size, count, tensor_stride: size + gap, host_stride: size + 5 };
    for (piece, depth) in [("64K", "2"), ("300K", "3"), ("2M", "8"), ("64K", "64")] {
        let rig = Rig::new(&[("FERRY_STAGING_PIECE", piece), ("FERRY_STAGING_DEPTH", depth)]).warmed();
        for (seed, rows) in
            (0..).zip([rows(MIN_BYTES, 1, 0), rows(5 * MIB + 3, 1, 0), rows(1031, 999, 64), rows(MIB + 1, 3, 9)])
        {
            let mut host = random(rows.extent(rows.host_stride), seed);
            let (mut device, mut expected) = (rig.double.state().memory.clone(), vec![1; host.len()]);
            for (at, from) in rows.offsets() {
                device[at..][..rows.size].copy_from_slice(&host[from..][..rows.size]);
                expected[from..][..rows.size].copy_from_slice(&host[from..][..rows.size]);
            }
            rig.carry(BLOCKING, Set, &mut host, rows);
            assert!(rig.holds(0, &device), "{piece} x {depth}, {rows:?}");
            host.fill(1);
            rig.carry(BLOCKING, Get, &mut host, rows);
            assert!(host == expected, "{piece} x {depth}, {rows:?}");
        }
        assert_eq!(rig.pageable(), 0);
    }
}

#[test]
fn queued_copies_keep_their_order_and_share_the_ring_with_blocking_ones() {
    let rig = Rig::new(&[("FERRY_STAGING_PIECE", "256K")]).warmed();
    let (mut expected, mut rng) = (vec![0; 4 * MIB], fastrand::Rng::with_seed(5));
    for seed in 0..40 {
        let (at, mut host) = (rng.usize(..MIB), random(rng.usize(1..3 * MIB), seed));
        expected[at..][..host.len()].copy_from_slice(&host);
        rig.copy(QUEUED, Set, &mut host, at);
        if seed % 3 == 0 {
            rig.copy(BLOCKING, Set, &mut host[..], 8 * MIB);
            assert!(rig.holds(8 * MIB, &host));
        }
        // As with the driver's own copy, pageable bytes have been read by now.
        host.fill(0);
        if seed % 5 == 4 {
            let mut seen = vec![1; expected.len()];
            rig.copy(QUEUED, Get, &mut seen, 0);
            assert!(seen == expected);
        }
    }
}

#[test]
fn a_batch_leaves_its_small_pieces_to_the_backend() {
    let (rig, mut host) = (Rig::new(&[]).warmed(), random(6 * MIB, 1));
    let places = [0..100, 100..3 * MIB, 3 * MIB..3 * MIB, 3 * MIB..6 * MIB];
    assert_eq!(rig.batch(Set, &mut host, &places), [0, 2]);
    let mut back = vec![0; host.len()];
    assert_eq!(rig.batch(Get, &mut back, &places), [0, 2]);
    assert!(back == host && rig.pageable() == 200);
}

#[test]
fn threads_that_copy_at_once_keep_their_bytes_apart() {
    let rig = &Rig::new(&[]).warmed();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..8 {
                    let (mut host, mut back) = (random(3 * MIB, (thread * 8 + round) as u64), vec![0; 3 * MIB]);
                    rig.copy(BLOCKING, Set, &mut host, thread * 3 * MIB);
                    rig.copy(BLOCKING, Get, &mut back, thread * 3 * MIB);
                    assert!(host == back);
                }
            });
        }
    });
}
