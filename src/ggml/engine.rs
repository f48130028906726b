//! The ggml that this Ferry serves, and whether it is to take its calls.

#[cfg(target_os = "linux")]
use super::callers::claim;
#[cfg(windows)]
use super::detours::claim;
use super::layout::Layout;
use super::once::is_new;
use super::ops::Ops;
use super::report::{Level, log_directly};
use super::summary::{self, Verdict};
use super::symbols::{self, Symbols};
use super::{attached, recognise, settings, stock};
use crate::config::Source;
use crate::config::engine::EngineSettings;
use crate::os::fork::Lock;
use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};

/// More than the types that are ever asked of [`Engine::state`].
const MAX_STATES: usize = 16;

/// One ggml, and all that Ferry keeps for it.
pub struct Engine {
    pub symbols: Symbols,
    /// What the engine calls its ggml, which does not determine the layout.
    pub version: String,
    pub layout: Layout,
    pub layout_name: &'static str,
    pub ops: Ops,
    /// The engine was built with `GGML_SCHED_NO_REALLOC`.
    pub no_realloc: bool,
    is_announced: AtomicBool,
    states: [OnceLock<Box<dyn Any + Send + Sync>>; MAX_STATES],
}

impl Engine {
    /// What a module above keeps for this ggml, such as the records of its buffers. `T::default` makes it on first use,
    /// and may not ask for another.
    #[inline]
    pub fn state<T: Any + Default + Send + Sync>(&self) -> &T {
        /// A fork holds it, so no child finds a state half made.
        static MAKING: Lock<()> = Lock::new(());
        let known = self.states.iter().map_while(OnceLock::get).find_map(|state| state.downcast_ref());
        known.unwrap_or_else(|| {
            let _making = MAKING.lock();
            let mut states = self.states.iter().map(|state| state.get_or_init(|| Box::new(T::default())));
            states.find_map(|state| state.downcast_ref()).expect("MAX_STATES counts every type")
        })
    }
}

static ENGINE: OnceLock<Result<Engine, String>> = OnceLock::new();

/// The one reason that may pass: a program can load its engine late.
pub const NO_GGML: &str = "no loaded library holds a ggml; a static engine must be built through cmake/inject.cmake";
const DISABLED: &str = "FERRY_DISABLE is set";
const KNOWN: &str = "Ferry knows ggml 0.9.5 to 1.0.0";

/// Only a Ferry that is built in has a ggml there.
#[cfg(target_os = "macos")]
fn claim(_ggml: &crate::os::image::Image) -> Result<(), String> {
    Err(NO_GGML.into())
}

fn has_ggml() -> bool {
    attached::headers().is_some() || stock::library().is_some()
}

/// The engine, for code that only runs on one that Ferry knows.
#[inline]
pub fn engine() -> &'static Engine {
    #[cold]
    fn first_use() -> &'static Engine {
        recognised().unwrap_or_else(|reason| {
            // Without a known engine there is no `ggml_abort` to trust.
            eprintln!("ferry: cannot run in this process: {reason}");
            std::process::abort()
        })
    }
    if let Some(Ok(engine)) = ENGINE.get() { engine } else { first_use() }
}

/// The engine, or why Ferry cannot work with it.
pub fn recognised() -> Result<&'static Engine, &'static str> {
    if !has_ggml() {
        return Err(NO_GGML);
    }
    ENGINE.get_or_init(discover).as_ref().map_err(String::as_str)
}

/// The engine, or why its calls go to stock.
pub fn verdict() -> Result<&'static Engine, &'static str> {
    static IS_DISABLED: LazyLock<bool> = LazyLock::new(|| {
        let mut source = Source::environment();
        let (asked, built_in) = (EngineSettings::read(&mut source).disable, attached::headers().is_some());
        if asked && built_in {
            source.warnings.push("ignoring FERRY_DISABLE: this engine was built with Ferry in stock's place".into());
        }
        let unsaid = source.warnings.iter().filter(|warning| is_new(warning));
        unsaid.for_each(|warning| log_directly(Level::Warn, format_args!("{warning}")));
        asked && !built_in
    });
    static CLAIM: OnceLock<Result<(), String>> = OnceLock::new();
    if *IS_DISABLED {
        return Err(DISABLED);
    }
    let engine = recognised()?;
    // Outside the cell: the loader may wait for a constructor that is waiting here.
    let claimed = CLAIM.get().unwrap_or_else(|| {
        let claimed = stock::library().filter(|_| attached::headers().is_none()).map_or(Ok(()), |ggml| claim(ggml));
        CLAIM.get_or_init(|| claimed)
    });
    claimed.as_ref().map(|()| engine).map_err(String::as_str)
}

/// Says, once, that calls go to stock, with the `reason` that [`verdict`] gave.
#[cfg(has_stubs)]
pub fn explain_hand_over(reason: &str) {
    static EXPLAINED: std::sync::Once = std::sync::Once::new();
    let level = if reason == DISABLED { Level::Info } else { Level::Warn };
    EXPLAINED.call_once(|| log_directly(level, format_args!("handing every call to stock ggml: {reason}")));
}

/// Passes on, once, what becomes of this ggml's calls.
pub fn judge() {
    static IS_JUDGED: AtomicBool = AtomicBool::new(false);
    if has_ggml() && !IS_JUDGED.swap(true, Ordering::Relaxed) {
        let library = stock::library().filter(|_| attached::headers().is_none()).map(|ggml| ggml.path());
        let outcome = verdict().map(|engine| engine.layout_name);
        summary::judged(Verdict { library, version: &symbols::version(symbols::find), outcome })
    }
}

/// Says, once, that Ferry's backend layer is in effect. Loading the simulated device into stock does not get here.
pub(super) fn announce() {
    if !engine().is_announced.swap(true, Ordering::Relaxed) {
        super::watch::state::start();
        let Engine { version, layout_name, .. } = engine();
        crate::info!("Ferry {} on ggml {version} (layout {layout_name})", env!("CARGO_PKG_VERSION"));
        summary::in_effect();
        settings::warn_about_all();
    }
}

fn discover() -> Result<Engine, String> {
    let version = symbols::version(symbols::find);
    let (symbols, layout, ops) = recognise::recognise().map_err(|amiss| {
        let place = stock::library().map(|library| format!(" in {}", library.path().display())).unwrap_or_default();
        format!("ggml {version}{place} has an unknown layout: {amiss}; {KNOWN}")
    })?;
    Ok(Engine {
        symbols,
        version,
        layout,
        layout_name: recognise::name(&layout, &ops),
        ops,
        no_realloc: attached::headers().is_some_and(|headers| headers.no_realloc),
        is_announced: false.into(),
        states: Default::default(),
    })
}
