//! How much RAM this process can still use: the least of what the machine has left, what may still be committed, and
//! what its job allows. The standby list counts as available, since mapped weights lie in it.

use crate::os::Figures;
use crate::os::ram::Ram;
use std::ptr::null_mut;
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// `None` if the system does not say. An `assumed` size is one more limit, against which only this process counts.
pub fn measure(assumed: Option<usize>) -> Option<Ram> {
    let mut machine = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    let (mut process, mut job) = (PROCESS_MEMORY_COUNTERS::default(), JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default());
    // SAFETY: each call fills in the structure whose size it is given. Outside a job, that one stays zero.
    unsafe {
        (GlobalMemoryStatusEx(&mut machine) != 0).then_some(())?;
        K32GetProcessMemoryInfo(GetCurrentProcess(), &mut process, size_of_val(&process) as u32);
        let (kind, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&job) as u32);
        QueryInformationJobObject(null_mut(), kind, (&raw mut job).cast(), bytes, null_mut());
    }
    let used = process.PagefileUsage;
    let limits =
        [(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit), (JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit)];
    let limits = limits.into_iter().filter(|limit| job.BasicLimitInformation.LimitFlags & limit.0 != 0);
    let free = machine.ullAvailPhys.min(machine.ullAvailPageFile) as usize;
    Some(Ram::within(
        Figures { free, total: machine.ullTotalPhys as usize },
        assumed.map(|total| (total, used)),
        limits.map(|(_, total)| Figures { free: total.saturating_sub(used), total }),
    ))
}
