//! What one call reads and writes, with the names that a report needs. The tensors may be gone by the time of a report,
//! so everything is copied.

use super::Pattern;
use std::borrow::Cow;
use std::ops::Range;

/// What the timeline says of some work.
#[derive(Clone)]
pub enum Subject {
    Graph {
        nodes: usize,
        uid: u64,
    },
    Bytes {
        tensor: String,
        bytes: u64,
    },
    /// The work's one access is to a buffer that is being freed.
    Free,
    /// The host is presumed to make these accesses now, although no call shows them.
    Presumed,
}

#[derive(Clone)]
pub struct BufferInfo {
    pub name: String,
    pub base: u64,
    pub weights: bool,
}

/// A place in [`Work::text`].
pub type Text = Range<u32>;

#[derive(Clone, Default)]
pub struct Names {
    /// Empty outside a graph.
    pub op: Text,
    pub tensor: Text,
    /// For a view, the tensor that owns the bytes.
    pub root: Option<Text>,
}

#[derive(Clone)]
pub struct Access {
    pub bytes: Pattern,
    pub writes: bool,
    /// Into [`Work::buffers`]; `None` for the caller's own memory.
    pub buffer: Option<usize>,
    pub names: Names,
}

#[derive(Clone)]
pub struct Work {
    pub subject: Subject,
    /// In the order in which they happen.
    pub accesses: Vec<Access>,
    pub buffers: Vec<BufferInfo>,
    text: Vec<u8>,
}

impl Work {
    pub fn new(subject: Subject) -> Self {
        Self { subject, accesses: Vec::new(), buffers: Vec::new(), text: Vec::new() }
    }

    pub fn keep(&mut self, name: &[u8]) -> Text {
        let start = self.text.len() as u32;
        self.text.extend_from_slice(name);
        start..self.text.len() as u32
    }

    pub fn text(&self, text: &Text) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.text[text.start as usize..text.end as usize])
    }

    pub fn buffer_of(&self, access: &Access) -> Option<&BufferInfo> {
        access.buffer.map(|index| &self.buffers[index])
    }
}
