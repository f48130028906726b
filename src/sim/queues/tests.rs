use super::*;
use std::sync::Arc;
use std::sync::mpsc::channel;

#[derive(Clone)]
struct Task(u32, Arc<dyn Fn() + Send + Sync>);

impl Job for Task {
    fn run(&self) {
        self.1()
    }
}

/// Queues of numbered jobs, with a log of those that have run.
struct Bench {
    queues: Queues<Task>,
    log: Arc<Mutex<Vec<u32>>>,
}

impl Bench {
    fn new<const N: usize>(schedule: Schedule, seed: u64) -> (Self, [QueueId; N]) {
        let queues = Queues::new(schedule, seed);
        let ids = std::array::from_fn(|_| queues.open());
        (Self { queues, log: Arc::default() }, ids)
    }

    fn submit(&self, queue: QueueId, number: u32) -> Mark {
        let log = self.log.clone();
        self.queues.submit(queue, Task(number, Arc::new(move || log.lock().push(number))));
        self.queues.end(queue)
    }

    fn ran(&self) -> Vec<u32> {
        self.log.lock().clone()
    }
}

#[test]
fn late_runs_only_what_a_wait_needs() {
    let (bench, [a, b, c]) = Bench::new(Schedule::Late, 0);
    let first = bench.submit(a, 1);
    bench.submit(a, 2);
    bench.submit(c, 3);
    bench.submit(b, 4);
    bench.queues.wait(b, first);
    let goal = bench.submit(b, 5);
    bench.submit(b, 6);
    assert_eq!((bench.ran(), bench.queues.pending()), (vec![], 6));
    bench.queues.reach(goal);
    assert_eq!((bench.ran(), bench.queues.pending()), (vec![4, 1, 5], 3));
}

#[test]
fn blocking_runs_work_at_once() {
    let (bench, [a]) = Bench::new(Schedule::Blocking, 0);
    bench.submit(a, 1);
    assert_eq!(bench.ran(), [1]);
}

#[test]
fn closing_a_queue_finishes_it_and_releases_its_waiters() {
    let (bench, [a, b]) = Bench::new(Schedule::Late, 0);
    bench.queues.wait(b, bench.submit(a, 1));
    let goal = bench.submit(b, 2);
    bench.queues.close(a);
    assert_eq!(bench.ran(), [1]);
    bench.queues.reach(goal);
    assert_eq!(bench.ran(), [1, 2]);
}

#[test]
fn finishing_some_jobs_stops_at_the_last_of_them_in_each_queue() {
    let (bench, [a, b]) = Bench::new(Schedule::Late, 0);
    for (queue, number) in [(a, 2), (a, 1), (a, 4), (a, 3), (b, 6), (b, 5)] {
        bench.submit(queue, number);
    }
    bench.queues.finish_all(|task| task.0 % 2 == 0);
    assert_eq!(bench.ran(), [2, 1, 4, 6]);
}

/// Runs a fixed program of 200 jobs on 3 queues, checks every ordering that it asked for, and returns the order.
fn run_program(schedule: Schedule, seed: u64) -> Vec<u32> {
    let (bench, queues) = Bench::new::<3>(schedule, seed);
    let mut program = fastrand::Rng::with_seed(1);
    let (mut last, mut orderings) = ([None; 3], Vec::new());
    for number in 0..200 {
        let (here, other) = (program.usize(..3), program.usize(..9));
        if other < 3 {
            bench.queues.wait(queues[here], bench.queues.end(queues[other]));
            orderings.extend(last[other].map(|earlier| (earlier, number)));
        }
        bench.submit(queues[here], number);
        orderings.extend(last[here].replace(number).map(|earlier| (earlier, number)));
    }
    queues.into_iter().for_each(|queue| bench.queues.close(queue));
    let ran = bench.ran();
    let turn = |number| ran.iter().position(|&other| other == number).unwrap();
    assert_eq!(ran.len(), 200);
    assert!(orderings.into_iter().all(|(earlier, later)| turn(earlier) < turn(later)), "{schedule:?}, seed {seed}");
    ran
}

#[test]
fn every_schedule_keeps_the_order_and_a_seed_repeats() {
    assert_ne!(run_program(Schedule::Late, 0), run_program(Schedule::Blocking, 0));
    for seed in 0..20 {
        assert_eq!(run_program(Schedule::Random, seed), run_program(Schedule::Random, seed));
        assert_ne!(run_program(Schedule::Random, seed), run_program(Schedule::Random, seed + 1));
    }
}

#[test]
fn a_job_on_one_thread_holds_back_only_its_waiters() {
    let (bench, [a, b, c]) = Bench::new(Schedule::Late, 0);
    let ((started, has_started), (release, is_released)) = (channel(), channel());
    let (log, is_released) = (bench.log.clone(), Mutex::new(is_released));
    let held = move || {
        started.send(()).unwrap();
        is_released.lock().recv().unwrap();
        log.lock().push(1);
    };
    bench.queues.submit(a, Task(1, Arc::new(held)));
    bench.queues.wait(b, bench.queues.end(a));
    std::thread::scope(|threads| {
        threads.spawn(|| bench.queues.close(a));
        has_started.recv().unwrap();
        threads.spawn(|| bench.queues.reach(bench.submit(b, 2)));
        bench.queues.reach(bench.submit(c, 3));
        release.send(()).unwrap();
    });
    assert_eq!(bench.ran(), [3, 1, 2]);
}

#[test]
fn a_queue_outlives_a_job_that_unwinds() {
    let (bench, [a]) = Bench::new(Schedule::Late, 0);
    bench.queues.submit(a, Task(1, Arc::new(|| std::panic::resume_unwind(Box::new(())))));
    let goal = bench.submit(a, 2);
    assert!(std::thread::scope(|threads| threads.spawn(|| bench.queues.reach(goal)).join()).is_err());
    bench.queues.reach(goal);
    assert_eq!(bench.ran(), [2]);
}
