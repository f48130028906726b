//! A plan's steps at real addresses. A rebuilt graph usually gets the addresses that it had, and so keeps them.

use super::planner::Routed;
use crate::alloc::workspace::Workspace;
use crate::host::{Buffer, Tensor};
use crate::plan::Plan;
use crate::plan::devices::{ArenaId, Devices};
use crate::plan::graph::{Storage, TensorId};
use crate::plan::memory::Base;
use crate::plan::ranges::{Space, Span};
use crate::plan::routing::StageId;
use crate::plan::steps::Region;
use crate::plan::submit::Program;
use crate::transfer::flight;
use std::rc::Rc;

type Place = (Option<Buffer>, *mut u8);

pub struct Located {
    pub plan: Rc<Plan>,
    pub program: Program,
    /// The inputs that the caller can write in a slot, and their views, each with its offset there.
    pub adoptable: Vec<(TensorId, u64)>,
    /// What the program was made for: the buffers of the workspace, and the caller's roots.
    chunks: Vec<Buffer>,
    given: Vec<(TensorId, Place)>,
}

impl Located {
    /// For a graph whose `tensors` have their addresses.
    pub fn of(
        routed: &Routed,
        plan: &Rc<Plan>,
        tensors: &[Tensor],
        workspace: &Workspace,
        devices: &Devices,
    ) -> Rc<Self> {
        let place = |id: TensorId| tensors[id.index()].peek(|raw| (raw.buffer, raw.data));
        let arenas = || (0..devices.arenas.len()).map(ArenaId::new);
        // A buffer's header is never reused while its workspace lives, so the same header is the same memory.
        let chunks: Vec<_> = arenas().flat_map(|arena| workspace.chunks(arena)).map(|chunk| chunk.buffer).collect();
        let still_holds = |known: &Rc<Self>| {
            Rc::ptr_eq(&known.plan, plan)
                && known.chunks == chunks
                && known.given.iter().all(|&(id, was)| place(id) == was)
        };
        if let Some(known) = routed.located.borrow().clone().filter(still_holds) {
            return known;
        }

        let locate = |region: Region| {
            let (buffer, base) = match region.base {
                Base::Chunk(arena, chunk) => {
                    let chunk = workspace.chunks(arena)[usize::from(chunk)];
                    (Some(chunk.buffer), chunk.base)
                }
                Base::Given(root) => place(root),
                Base::Slot => return Span { base: Space::SLOT, start: region.start, end: region.end },
            };
            flight::span_at(buffer, base.wrapping_add(region.start as usize), region.end - region.start)
        };
        let Routed { graph, routing, .. } = routed;
        let exposed = arenas().filter(|&arena| devices.arenas[arena].exposed).flat_map(|arena| workspace.chunks(arena));
        let exposed = exposed.map(|chunk| flight::span_at(None, chunk.base, chunk.size()));
        let exposed = exposed.chain(routing.volatile.iter().map(|&id| flight::span_of(tensors[id.index()])));
        // With no queue, no address is ever looked at.
        let candidates = graph.ids().take(if devices.queues().is_empty() { 0 } else { usize::MAX });
        let given = candidates.filter(|&id| graph.tensors[id].storage != Storage::Unallocated);
        let located = Rc::new(Self {
            plan: plan.clone(),
            program: Program::new(plan.steps.map(locate), exposed.collect(), routing),
            adoptable: adoptable(routed, plan),
            given: given.map(|id| (id, place(id))).collect(),
            chunks,
        });
        routed.located.replace(Some(located.clone()));
        located
    }
}

fn adoptable(routed: &Routed, plan: &Plan) -> Vec<(TensorId, u64)> {
    let Routed { graph, routing, .. } = routed;
    let mut stage_of = Vec::new();
    for (index, stage) in routing.stages.iter().enumerate().filter(|(_, stage)| stage.adoptable) {
        stage_of.resize(stage_of.len().max(stage.root.index() + 1), None);
        stage_of[stage.root] = Some(StageId::new(index));
    }
    let staged = |id| Some((id, plan.memory.staged(graph, (*stage_of.get(graph.root(id).index())?)?, id).offset));
    graph.ids().take_while(|_| !stage_of.is_empty()).filter_map(staged).collect()
}
