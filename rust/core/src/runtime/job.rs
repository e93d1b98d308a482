//! One call's threads, progress and interruption.
//!
//! A method runs on the thread that called it, which is the only one that may call the model or the
//! [`Monitor`]. It hands parallel sections to the pool: short ones through [`Job::parallel`], and
//! any that can last over a tenth of a second through [`Job::watched`].

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fearless_simd::Level;
use rayon::{ThreadBuilder, ThreadPool};

use crate::runtime::batching::BatchSizer;
use crate::{Error, Result, require};

/// How often a job reports to its monitor.
const HEARTBEAT: Duration = Duration::from_millis(50);

const MAX_THREADS: usize = 1024;

/// A worker's stack size, and the extra memory that it needs in order to start.
const STACK_BYTES: usize = 2 << 20;
const START_BYTES: usize = 1 << 20;

/// Receives the units of work done since its last call. An error stops the job.
pub type Monitor<'a> = &'a dyn Fn(f64) -> Result<()>;

/// The threads and vector instructions to run on.
#[derive(Clone)]
pub struct Workers {
    pool: Arc<ThreadPool>,
    simd: Level,
}

impl Workers {
    /// `threads` workers, or one for each core. Pools are kept and shared between jobs.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        // Threads do not survive a fork, so a pool serves only the process that started it.
        type Started = (u32, Option<usize>, Arc<ThreadPool>);
        static POOLS: Mutex<Vec<Started>> = Mutex::new(Vec::new());

        let is_valid = threads.is_none_or(|count| (1..=MAX_THREADS).contains(&count));
        require!(is_valid, "threads must be from 1 to {MAX_THREADS}, or None for all cores.");
        let simd = crate::runtime::simd::chosen()?;
        let process = std::process::id();
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., pool)) = pools.iter().find(|pool| (pool.0, pool.1) == (process, threads)) {
            return Ok(Self { pool: pool.clone(), simd });
        }
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads.unwrap_or(0))
            .spawn_handler(start_worker)
            .build()
            .map_err(|error| {
                Error::Cost(format!("Could not start threads: {error}. Ask for fewer `threads`."))
            })?;
        let pool = Arc::new(pool);
        pools.push((process, threads, pool.clone()));
        Ok(Self { pool, simd })
    }

    /// The same threads at another level of vector instructions.
    pub fn with_simd(self, simd: Level) -> Self {
        Self { simd, ..self }
    }
}

/// Starts a worker if there is room for it, and waits until it runs.
///
/// glibc ends the process if a new thread cannot allocate its thread-local storage. One at a time,
/// no worker takes that room from another for its `malloc` arena.
fn start_worker(worker: ThreadBuilder) -> io::Result<()> {
    require_address_space(STACK_BYTES + START_BYTES)?;
    let (started, wait) = mpsc::channel::<()>();
    let thread = std::thread::Builder::new().name(format!("whyfast-{}", worker.index()));
    thread.stack_size(STACK_BYTES).spawn(move || {
        drop(started);
        worker.run();
    })?;
    let _ = wait.recv();
    Ok(())
}

/// Fails if a limit on the address space leaves too few bytes.
fn require_address_space(_bytes: usize) -> io::Result<()> {
    // `malloc` could answer from memory that it already holds, which a new thread cannot use.
    #[cfg(target_os = "linux")]
    // SAFETY: the mapping is new, is never touched, and is removed at once.
    unsafe {
        let (access, flags) = (libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = libc::mmap(std::ptr::null_mut(), _bytes, access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::munmap(start, _bytes);
    }
    Ok(())
}

/// The context of one call. It cannot be shared with workers.
pub struct Job<'a> {
    workers: Workers,
    monitor: Monitor<'a>,
    unreported: Cell<f64>,
    reported_at: Cell<Instant>,
    model_rows: Cell<u64>,
    pub(crate) sizer: Cell<BatchSizer>,
}

/// What the workers of a long section share with the calling thread.
#[derive(Default)]
pub struct Watch {
    done: AtomicU64,
    stopped: AtomicBool,
}

impl Watch {
    /// Records finished units of work.
    pub fn advance(&self, units: f64) {
        let add = |bits| Some((f64::from_bits(bits) + units).to_bits());
        let _ = self.done.fetch_update(Relaxed, Relaxed, add);
    }

    /// Whether the job was interrupted. Workers then return early; their result is dropped.
    #[inline]
    pub fn stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    fn take(&self) -> f64 {
        f64::from_bits(self.done.swap(0, Relaxed))
    }
}

impl<'a> Job<'a> {
    /// A job that reports to `monitor`.
    pub fn new(workers: Workers, monitor: Monitor<'a>) -> Self {
        Self {
            workers,
            monitor,
            unreported: Cell::new(0.0),
            reported_at: Cell::new(Instant::now()),
            model_rows: Cell::new(0),
            sizer: Cell::default(),
        }
    }

    /// A job without a monitor.
    pub fn quiet(workers: Workers) -> Self {
        Self::new(workers, &|_| Ok(()))
    }

    /// The number of worker threads.
    pub fn threads(&self) -> usize {
        self.workers.pool.current_num_threads()
    }

    /// The level of vector instructions to dispatch kernels at.
    pub fn simd(&self) -> Level {
        self.workers.simd
    }

    /// Runs a short section in which rayon's iterators use this job's threads.
    pub fn parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.workers.pool.install(work)
    }

    /// Runs `here` on this thread and, meanwhile, `there` on a worker.
    pub fn concurrently<A, B: Send>(
        &self,
        here: impl FnOnce() -> A,
        there: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let mut remote = None;
        let local = self.workers.pool.in_place_scope(|scope| {
            scope.spawn(|_| remote = Some(there()));
            here()
        });
        (local, remote.expect("the scope passes a worker's panic on"))
    }

    /// Runs a long parallel section, while this thread reports progress and listens for interrupts.
    pub fn watched<T: Send>(&self, work: impl FnOnce(&Watch) -> T + Send) -> Result<T> {
        let watch = &Watch::default();
        let (sender, receiver) = mpsc::sync_channel::<()>(0);
        let listen = || loop {
            let finished = receiver.recv_timeout(HEARTBEAT) != Err(RecvTimeoutError::Timeout);
            self.advance(watch.take()).inspect_err(|_| watch.stopped.store(true, Relaxed))?;
            if finished {
                return Ok(());
            }
        };
        let (reported, outcome) = self.concurrently(listen, move || {
            // Dropping the sender wakes the listener, also after a panic.
            let _sender = sender;
            work(watch)
        });
        reported.map(|()| outcome)
    }

    /// Records finished units of work, and fails if the job was interrupted.
    pub fn advance(&self, units: f64) -> Result<()> {
        self.unreported.set(self.unreported.get() + units);
        if self.reported_at.get().elapsed() < HEARTBEAT {
            return Ok(());
        }
        self.reported_at.set(Instant::now());
        (self.monitor)(self.unreported.take())
    }

    /// Runs a part of the work, each of whose units counts as `share` of one of this job's.
    pub fn scaled<T>(&self, share: f64, work: impl FnOnce(&Job) -> T) -> T {
        let report = |units| self.advance(share * units);
        let part = Job::new(self.workers.clone(), &report);
        part.sizer.set(self.sizer.get());
        let result = work(&part);
        self.sizer.set(part.sizer.get());
        self.count_model_rows(part.model_rows() as usize);
        self.unreported.set(self.unreported.get() + share * part.unreported());
        result
    }

    /// The units of work that have not yet been reported to the monitor.
    pub fn unreported(&self) -> f64 {
        self.unreported.get()
    }

    /// Adds to the number of rows that models have predicted.
    pub fn count_model_rows(&self, rows: usize) {
        self.model_rows.set(self.model_rows.get() + rows as u64);
    }

    /// The number of rows that models have predicted so far.
    pub fn model_rows(&self) -> u64 {
        self.model_rows.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_monitor_stops_a_long_section() {
        let interrupt = |_| Err(Error::Input("stop".into()));
        let job = Job::new(Workers::new(Some(2)).unwrap(), &interrupt);
        let outcome = job.watched(|watch| {
            while !watch.stopped() {
                std::thread::yield_now();
            }
        });
        assert_eq!(outcome.unwrap_err().to_string(), "stop");
    }
}
