//! The report as data. Its JSON form is an interface: fields may be added, and none changes its meaning.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    /// Why Ferry cannot serve the engine.
    pub problem: Option<String>,
    pub library: String,
    /// For a command: the program in which a ggml was found.
    pub program: Option<String>,
    /// The engine's `libggml`.
    pub engine: Option<String>,
    #[serde(flatten)]
    pub survey: Survey,
    /// What Ferry logged meanwhile.
    pub messages: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub version: Option<String>,
    pub ggml_version: Option<String>,
    pub layout: Option<String>,
    pub hand_over_reason: Option<String>,
    pub devices: Vec<Device>,
    pub settings: Vec<Setting>,
}

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub description: String,
    pub backend: String,
    pub kind: String,
    pub budget: Option<Budget>,
    /// For a device of `ferry_vk`: the largest read of its mapped memory that goes direct.
    pub read_threshold: Option<u64>,
    pub tests: Vec<Test>,
}

impl Device {
    pub fn is_gpu(&self) -> bool {
        self.kind.ends_with("GPU")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Budget {
    pub pool: String,
    pub certainty: String,
    pub free: u64,
    pub total: u64,
    pub offered: u64,
    pub limit: Option<u64>,
}

pub type Rates = BTreeMap<String, u64>;

#[derive(Serialize, Deserialize)]
pub struct Test {
    pub route: String,
    /// Whether Ferry takes the route under the present settings. Unknown if the test failed before that was seen.
    pub chosen: Option<bool>,
    pub verdict: Verdict,
    pub error: Option<String>,
    pub bytes_per_second: Rates,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    /// The device does not have the route.
    Unused,
}

#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    /// `None` for a variable whose name only resembles a setting's.
    pub accepts: Option<String>,
    pub value: Option<String>,
    pub warning: Option<String>,
}
