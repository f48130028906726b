//! Turns tensors, graphs and host pointers into the accesses that they stand for.

use super::{PURPOSE, state};
use crate::ggml::raw::USAGE_WEIGHTS;
use crate::ggml::{Buffer, Graph, Rows, Tensor, Transfer};
use crate::observe::{Access, BufferInfo, Names, Pattern, Subject, Text, Work};
use crate::plan::ranges::{Space, Span};
use rustc_hash::FxHashMap;

struct Describe {
    work: Work,
    /// Each with its place in the work's own list.
    buffers: FxHashMap<Buffer, (usize, Space)>,
}

impl Describe {
    /// The timeline needs only the subject, so `accesses` is called for the sanitizer alone.
    fn work(subject: Subject, accesses: impl FnOnce(&mut Self)) -> Work {
        let mut describe = Self { work: Work::new(subject), buffers: FxHashMap::default() };
        if state::sanitizes() {
            accesses(&mut describe);
        }
        describe.work
    }

    fn buffer(&mut self, buffer: Option<Buffer>) -> (Option<usize>, Space) {
        let Some(buffer) = buffer else { return (None, Space::HOST) };
        let (index, space) = *self.buffers.entry(buffer).or_insert_with(|| {
            let (base, weights) = (buffer.base().addr() as u64, buffer.usage() == USAGE_WEIGHTS);
            self.work.buffers.push(BufferInfo { name: buffer.to_string(), base, weights });
            (self.work.buffers.len() - 1, buffer.space())
        });
        (Some(index), space)
    }

    fn names(&mut self, tensor: Tensor, op: Text) -> Names {
        let mut keep = |tensor: Tensor| tensor.with_name(|name| self.work.keep(name));
        Names { op, tensor: keep(tensor), root: tensor.view_src().map(keep) }
    }

    fn add(&mut self, buffer: Option<Buffer>, at: *const u8, shape: Shape, writes: bool, names: Names) {
        let (buffer, space) = self.buffer(buffer);
        let bytes = Pattern::new(Span::new(space, at.expose_provenance() as u64, shape.run), shape.repeats);
        if !at.is_null() && !bytes.is_empty() {
            self.work.accesses.push(Access { bytes, writes, buffer, names });
        }
    }

    /// The elements of `tensor`, without the gaps between them.
    fn elements(&mut self, tensor: Tensor, writes: bool, op: Text) {
        let names = self.names(tensor, op);
        self.add(tensor.storage(), tensor.data(), Shape::of_elements(tensor), writes, names);
    }

    fn rows(&mut self, tensor: Tensor, rows: Rows, writes: bool) {
        let (names, at) = (self.names(tensor, Text::default()), tensor.data().wrapping_add(rows.offset));
        self.add(tensor.storage(), at, Shape::of_rows(rows, rows.tensor_stride), writes, names);
    }

    /// The host's end of a transfer of `tensor`. It has that tensor's name, unless it is known to be another's.
    fn host(&mut self, tensor: Tensor, data: *const u8, rows: Rows, writes: bool) {
        let holds = |holder: &Tensor| data.addr().wrapping_sub(holder.data().addr()) < holder.nbytes();
        let holder = PURPOSE.get().host_tensor.filter(holds);
        let names = self.names(holder.unwrap_or(tensor), Text::default());
        self.add(holder.and_then(Tensor::storage), data, Shape::of_rows(rows, rows.host_stride), writes, names);
    }
}

struct Shape {
    run: u64,
    repeats: [(u64, u64); 4],
}

impl Shape {
    fn of_rows(rows: Rows, stride: usize) -> Self {
        Self { run: rows.size as u64, repeats: [(rows.count as u64, stride as u64), (1, 0), (1, 0), (1, 0)] }
    }

    fn of_elements(tensor: Tensor) -> Self {
        let mut repeats = tensor.peek(|raw| std::array::from_fn(|axis| (raw.ne[axis] as u64, raw.nb[axis] as u64)));
        // A quantized row is one run of blocks.
        if tensor.is_quantized() {
            repeats[0] = (1, 0);
        }
        // ggml's size of a tensor reaches to the end of its last element.
        let last: u64 = repeats.iter().map(|&(count, stride)| count.saturating_sub(1) * stride).sum();
        Self { run: (tensor.nbytes() as u64).saturating_sub(last), repeats }
    }
}

fn bytes_of(tensor: Tensor, bytes: usize) -> Subject {
    // JSON has escapes of its own.
    let name = tensor.with_name(|name| String::from_utf8_lossy(name).into_owned());
    Subject::Bytes { tensor: name, bytes: bytes as u64 }
}

pub fn graph(graph: Graph) -> Work {
    let subject = Subject::Graph { nodes: graph.nodes().len(), uid: graph.header().uid };
    Describe::work(subject, |describe| {
        describe.work.accesses.reserve(2 * graph.nodes().len());
        let runs = |node: &Tensor| node.op().runs() && node.is_computed();
        // Backends skip a node whose result is empty.
        for node in graph.nodes().filter(|node| runs(node) && !node.peek(|raw| raw.ne.contains(&0))) {
            let (op, written) = (describe.work.keep(node.op_description().as_bytes()), node.op().written_sources);
            for (slot, source) in node.sources().into_iter().enumerate() {
                source.into_iter().for_each(|source| describe.elements(source, written >> slot & 1 == 1, op.clone()));
            }
            describe.elements(node, true, op);
        }
    })
}

/// Sets or gets, of which there is at least one. The first gives the subject its name.
pub fn transfers(transfers: &[Transfer]) -> Work {
    Describe::work(bytes_of(transfers[0].tensor(), transfers.iter().map(|one| one.bytes()).sum()), |describe| {
        for one in transfers {
            describe.rows(one.tensor(), one.rows(), one.is_set());
            describe.host(one.tensor(), one.host(), one.rows(), !one.is_set());
        }
    })
}

pub fn write(tensor: Tensor, rows: Rows) -> Work {
    Describe::work(bytes_of(tensor, rows.size), |describe| describe.rows(tensor, rows, true))
}

/// The same for copies, which move the gaps of a strided tensor too.
pub fn copies(pairs: &[(Tensor, Tensor)]) -> Work {
    Describe::work(bytes_of(pairs[0].0, pairs.iter().map(|(from, _)| from.nbytes()).sum()), |describe| {
        for &(from, to) in pairs {
            describe.rows(from, Rows::one(0, from.nbytes()), false);
            describe.rows(to, Rows::one(0, from.nbytes()), true);
        }
    })
}

/// A copy of some `bytes` of `from` to an address in `buffer`.
pub fn copy_into(from: Tensor, bytes: Rows, buffer: Buffer, at: *const u8) -> Work {
    Describe::work(bytes_of(from, bytes.size), |describe| {
        describe.rows(from, bytes, false);
        let names = describe.names(from, Text::default());
        describe.add(Some(buffer), at, Shape::of_rows(bytes, 0), true, names);
    })
}

pub fn presumed(tensors: impl Iterator<Item = Tensor>, writes: bool) -> Work {
    Describe::work(Subject::Presumed, |describe| {
        let op = describe.work.keep(if writes { b"raw write (presumed)" } else { b"staging (presumed)" });
        tensors.for_each(|tensor| describe.elements(tensor, writes, op.clone()));
    })
}

pub fn whole_buffer(buffer: Buffer, subject: Subject) -> Work {
    let shape = Shape::of_rows(Rows::one(0, buffer.size()), 0);
    Describe::work(subject, |describe| describe.add(Some(buffer), buffer.base(), shape, true, Names::default()))
}
