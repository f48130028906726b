//! Finds out, once, which ggml this process runs, and whether Ferry is to take its calls.

use super::layout::{Layout, TensorLayout, Vtables};
use super::once::is_new;
use super::ops::Ops;
use super::report::{Level, log_directly};
use super::symbols::{self, Symbols};
use super::{settings, stock};
use crate::config::Source;
use crate::config::engine::EngineSettings;
use crate::os::fork::Lock;
use crate::os::library::Library;
use std::any::Any;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once, OnceLock};

/// More than the types that are ever asked of [`Engine::state`].
const MAX_STATES: usize = 16;

/// One ggml, and all that Ferry keeps for it.
pub struct Engine {
    pub symbols: Symbols,
    /// What the engine calls its ggml, which does not determine the layout.
    pub version: String,
    pub layout: Layout,
    pub tensor: TensorLayout,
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

    /// The names of its ops, by number.
    pub fn op_names(&self) -> Vec<String> {
        // SAFETY: asked only up to `GLU`, which the engine was found to have. Op names are literals.
        let name = |op| unsafe { super::text((self.symbols.ggml_op_name)(op)) }.into_owned();
        let last = ["GLU"].iter().chain(self.layout.ops_after_glu).map(|&name| name.to_owned());
        (0..).map(name).take_while(|name| name != "GLU").chain(last).collect()
    }
}

/// What the CMake shim read in the engine's headers.
pub struct Attachment {
    pub api_version: c_int,
    pub buffer_type_vtable: usize,
    pub buffer_vtable: usize,
    pub no_realloc: bool,
}

static ATTACHMENT: OnceLock<Attachment> = OnceLock::new();
static ENGINE: OnceLock<Result<Engine, String>> = OnceLock::new();

/// The one reason that may pass: a program can load its engine late.
pub const NO_GGML: &str = "no loaded library holds a ggml; a static engine must be built through cmake/inject.cmake";
const DISABLED: &str = "FERRY_DISABLE is set";

/// Describes the engine ahead of first use. A process has one ggml, so only the first description counts.
pub fn attach(attachment: Attachment) {
    ATTACHMENT.get_or_init(|| attachment);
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
    if ATTACHMENT.get().is_none() && stock::library().is_none() {
        return Err(NO_GGML);
    }
    ENGINE.get_or_init(discover).as_ref().map_err(String::as_str)
}

/// The engine, or why its calls go to stock.
pub fn verdict() -> Result<&'static Engine, &'static str> {
    static IS_DISABLED: LazyLock<bool> = LazyLock::new(|| {
        let mut source = Source::environment();
        let (asked, built_in) = (EngineSettings::read(&mut source).disable, ATTACHMENT.get().is_some());
        if asked && built_in {
            source.warnings.push("ignoring FERRY_DISABLE: this engine was built with Ferry in stock's place".into());
        }
        let unsaid = source.warnings.iter().filter(|warning| is_new(warning));
        unsaid.for_each(|warning| log_directly(Level::Warn, format_args!("{warning}")));
        asked && !built_in
    });
    if *IS_DISABLED { Err(DISABLED) } else { recognised() }
}

/// Says, once, that calls go to stock, with the `reason` that [`verdict`] gave.
pub fn explain_hand_over(reason: &str) {
    static EXPLAINED: Once = Once::new();
    let level = if reason == DISABLED { Level::Info } else { Level::Warn };
    EXPLAINED.call_once(|| log_directly(level, format_args!("handing every call to stock ggml: {reason}")));
}

/// Has each loaded ggml judged, whether it has been called or not.
pub fn judge_all() {
    static JUDGED: Once = Once::new();
    if ATTACHMENT.get().is_some() || stock::library().is_some() {
        JUDGED.call_once(|| {
            let (library, version) = (stock::library().map(Library::path), &symbols::version(symbols::find));
            let outcome = verdict().map(|engine| engine.layout.name);
            super::summary::judged(super::summary::Verdict { library, version, outcome })
        });
    }
}

/// Warns of each ggml of another version in the process: a preload takes its calls too, and Ferry has only one layout.
pub fn warn_of_other_ggmls() {
    if ATTACHMENT.get().is_some() {
        return;
    }
    let served = &engine().version;
    for library in Library::defining(c"ggml_op_name") {
        let (version, path) = (symbols::version(|name| library.find(name)), library.path().display());
        let warning = format!(
            "{path} is ggml {version}, but Ferry already serves ggml {served} in this process, and the second is \
             likely to crash: run without the preload, or build Ferry into each engine"
        );
        if version != *served && is_new(&warning) {
            log_directly(Level::Warn, format_args!("{warning}"));
        }
    }
}

/// Says, once, that Ferry's backend layer is in effect. Loading the simulated device into stock does not get here.
pub(super) fn announce() {
    if !engine().is_announced.swap(true, Ordering::Relaxed) {
        super::watch::state::start();
        let Engine { version, layout, .. } = engine();
        crate::info!("Ferry {} on ggml {version} (layout {})", env!("CARGO_PKG_VERSION"), layout.name);
        super::summary::in_effect();
        settings::warn_about_all();
    }
}

fn discover() -> Result<Engine, String> {
    let version = symbols::version(symbols::find);
    describe(version.clone()).map_err(|amiss| {
        let place = stock::library().map(|library| format!(" in {}", library.path().display())).unwrap_or_default();
        format!("ggml {version}{place} has an unknown layout: {amiss}; Ferry knows ggml {}", Layout::known())
    })
}

fn describe(version: String) -> Result<Engine, String> {
    let attached = ATTACHMENT.get();
    let layout = match attached {
        Some(headers) => {
            let vtables = Vtables::of_bytes(headers.buffer_type_vtable, headers.buffer_vtable);
            let layout = Layout::recognise(vtables, |name| symbols::find(name).is_some())?;
            Layout { api_version: headers.api_version, ..layout }
        }
        None => {
            let layout = Layout::recognise(stock::measure()?, |name| stock::find(name).is_some())?;
            stock::check_all_replaced()?;
            layout
        }
    };
    let symbols = Symbols::resolve().map_err(|name| format!("it lacks {name}"))?;
    let tensor = TensorLayout::from_overhead((symbols.ggml_tensor_overhead)()).ok_or("its tensor is too small")?;
    // SAFETY: `Ops::read` asks only up to `GLU`, which every known layout has, and the ops that its row lists after it.
    let ops = Ops::read(&layout, |op| unsafe { super::text((symbols.ggml_op_name)(op)) })
        .ok_or("its list of ops ends differently")?;
    let no_realloc = attached.is_some_and(|headers| headers.no_realloc);
    Ok(Engine {
        symbols,
        version,
        layout,
        tensor,
        ops,
        no_realloc,
        is_announced: false.into(),
        states: Default::default(),
    })
}
