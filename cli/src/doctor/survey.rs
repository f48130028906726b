//! What can be learnt of an engine without giving its devices work.

use super::ggml::{self, *};
use super::report::{self, Survey};
use anyhow::{Context, Result};

pub fn survey(has_engine: bool) -> Result<Survey> {
    find("ferry_settings_visit").context("the preloaded library is not this version of Ferry")?;
    let mut survey = Survey { version: ferry_version().get(), ..Survey::default() };
    ferry_settings_visit(add_setting, &mut survey.settings);
    if has_engine {
        survey.ggml_version = find("ggml_version").and_then(|_| ggml_version().get());
        survey.hand_over_reason = ferry_hand_over_reason().get();
        survey.layout = ferry_engine_layout().get();
        survey.devices = devices().map(|device| describe(device, survey.hand_over_reason.is_none())).collect();
    }
    Ok(survey)
}

extern "C" fn add_setting(setting: &ggml::Setting, list: &mut Vec<report::Setting>) {
    list.push(report::Setting {
        name: setting.name.get().unwrap_or_default(),
        accepts: setting.accepts.get(),
        value: setting.value.get(),
        warning: setting.warning.get(),
    });
}

fn describe(device: Device, on_ferry: bool) -> report::Device {
    let kinds = ["CPU", "GPU", "integrated GPU", "accelerator"];
    let backend = ggml_backend_dev_backend_reg(device).and_then(|registry| ggml_backend_reg_name(registry).get());
    report::Device {
        name: ggml_backend_dev_name(device).get().unwrap_or_default(),
        description: ggml_backend_dev_description(device).get().unwrap_or_default().trim().to_owned(),
        backend: backend.unwrap_or_default(),
        kind: kinds.get(ggml_backend_dev_type(device) as usize).unwrap_or(&"other").to_string(),
        budget: on_ferry.then(|| budget(device)).flatten(),
        read_threshold: None,
        tests: Vec::new(),
    }
}

fn budget(device: Device) -> Option<report::Budget> {
    let mut budget = Budget::default();
    // SAFETY: the size is that of `budget`.
    unsafe { ferry_budget_get(device, &mut budget, size_of::<Budget>()) }.then(|| report::Budget {
        pool: ferry_budget_pool_name(budget.pool).get().unwrap_or_default(),
        certainty: ferry_budget_certainty_name(budget.certainty).get().unwrap_or_default(),
        free: budget.free,
        total: budget.total,
        offered: budget.offered,
        limit: Some(budget.limit).filter(|&limit| limit != u64::MAX),
    })
}
