"""The work that is run, and the rows that are read from it."""

import enum
from dataclasses import dataclass, replace

FEED_FORWARD = r"ffn_(up|down|gate)\."
EXPERTS = "_exps"
# llama.cpp leaves the token embeddings on the host.
UPLOADED_BY_LOAD = r"^(blk|output)"


class Contender(enum.Enum):
    """In a row's order: the first is what the others are compared with."""

    STOCK = "stock default"
    BEST = "stock best"
    SAME_MEMORY = "stock, same memory"
    ANY_MEMORY = "stock, any memory"
    NO_WINDOW = "Ferry, no window"
    FERRY = "Ferry"
    # Only in figures that were saved while the window was off by default.
    WINDOW = "Ferry's window"

    @property
    def is_ferry(self) -> bool:
        return self in (Contender.NO_WINDOW, Contender.FERRY, Contender.WINDOW)

    @property
    def picks_micro_batch(self) -> bool:
        """Such a contender has no process of its own: it is stock best on one of the `rivals`."""
        return self in (Contender.SAME_MEMORY, Contender.ANY_MEMORY)


USUAL = (Contender.STOCK, Contender.BEST, Contender.FERRY)
# For prompts of several micro-batches that upload weights.
HELD = (Contender.STOCK, Contender.BEST, Contender.NO_WINDOW, Contender.FERRY)


@dataclass(frozen=True)
class Work:
    """What one context does. Its first pass is reported apart from the warm ones."""

    shape: str
    on_host: str = ""
    prompt: int = 2048
    micro_batch: int = 512
    steps: int = 0
    passes: int = 3
    state: bool = False
    # Both are shares of the weights on the host.
    expert_cache: float = 0
    pin_limit: float = 0
    # Tokens for each call of llama.cpp; 0 is the whole prompt.
    batch: int = 0
    # Tokens of a micro-batch that have room for logits; 0 is all.
    outputs: int = 0
    flash: str = "auto"
    # What stays free on the device once the context is made; 0 fills nothing.
    free_mib: int = 0
    contenders: tuple[Contender, ...] = USUAL
    larger_micro_batches: tuple[int, ...] = ()

    @property
    def model(self) -> tuple[str, str]:
        """Equal for work that can share one load."""
        return self.shape, self.on_host

    @property
    def for_stock(self) -> "Work":
        return replace(self, pin_limit=0)

    def passes_of(self, contender: Contender) -> int:
        """On a nearly full card the prompts are long, and all but Ferry are warm after one."""
        return 2 if self.free_mib and contender is not Contender.FERRY else self.passes

    @property
    def rivals(self) -> list["Work"]:
        """The same prompt at each larger micro-batch.

        They leave the device unfilled and report what they use, since CUDA aborts when a kernel's
        scratch does not fit. Like llama-server they reserve no room for unread logits, which would
        be most of the compute buffer.
        """
        plain = Work(*self.model, self.prompt, passes=2, outputs=1, flash=self.flash)
        return [
            replace(plain, micro_batch=size, contenders=(Contender.BEST,))
            for size in self.larger_micro_batches
        ]


class Measure(enum.Enum):
    """The values are the keys of a pass's record."""

    PREFILL = "prefill_tps"
    DECODE = "decode_tps"
    LOAD = "load_s"
    FIRST_TOKEN = "first_token_s"
    SAVE = "save_s"
    RESTORE = "restore_s"


@dataclass(frozen=True)
class Row:
    title: str
    work: Work
    measure: Measure = Measure.PREFILL
    # The same prompt with every weight on the device.
    resident: Work | None = None


@dataclass(frozen=True)
class Part:
    summary: str
    rows: list[Row]


def _short(subject: str, work: Work) -> list[Row]:
    return [
        Row(f"{subject}: prompt of {work.prompt}", work),
        Row(f"{subject}: decode", work, Measure.DECODE),
        Row(f"{subject}: first token after start", work, Measure.FIRST_TOKEN),
    ]


_SHORT = Work("8b", prompt=32, steps=16, passes=5)
# 4,128 tokens of this model's cache are 541 MB.
_LONG = Work("8b", prompt=4096, micro_batch=2048, steps=32, state=True)
# A window's second prompt locks the weights, since no pause comes before it.
_HOST = Work("8b", FEED_FORWARD, passes=4, contenders=HELD)
_HOST_SHORT = replace(_HOST, prompt=32, steps=4, contenders=USUAL)
_HOST_LONG = replace(_HOST, prompt=_LONG.prompt, micro_batch=_LONG.micro_batch)
# Experts are locked as their uploads pay for it, which takes a few prompts.
_MOE = Work("moe", EXPERTS, passes=6, contenders=HELD)
_SPREAD = Work("moe-spread", EXPERTS, prompt=1024, passes=4, contenders=HELD)
_CACHED = replace(_MOE, prompt=512, steps=32, passes=10, expert_cache=0.25, contenders=USUAL)

PARTS = {
    "load": Part("loading 8b onto the device", [Row("8b: load", _SHORT, Measure.LOAD)]),
    "resident": Part("8b on the device: a short prompt and decode", _short("8b resident", _SHORT)),
    "state": Part(
        "saving and restoring the state of a long prompt",
        [
            Row("8b: save the state", _LONG, Measure.SAVE),
            Row("8b: restore the state", _LONG, Measure.RESTORE),
        ],
    ),
    "512": Part(
        "8b with feed-forward weights on the host, at micro-batch 512",
        [Row("8b, feed-forward on the host: micro-batch 512", _HOST)],
    ),
    "2048": Part(
        "the same at micro-batch 2048, against the resident model",
        [
            Row("8b resident: micro-batch 2048", _LONG),
            Row("8b, feed-forward on the host: micro-batch 2048", _HOST_LONG, resident=_LONG),
        ],
    ),
    "short": Part(
        "the same weights with a short prompt and decode",
        _short("8b, feed-forward on the host", _HOST_SHORT),
    ),
    "pin-limit": Part(
        "micro-batch 512 with FERRY_PIN_LIMIT at half of those weights",
        [Row("8b, feed-forward on the host: pin limit of half", replace(_HOST, pin_limit=0.5))],
    ),
    "moe": Part("moe with its experts on the host", [Row("moe, experts on the host", _MOE)]),
    "cache": Part(
        "the same with a quarter of the experts cached on the device",
        [
            Row("moe, expert cache: prompt of 512", _CACHED),
            Row("moe, expert cache: decode", _CACHED, Measure.DECODE),
        ],
    ),
    "spread": Part(
        "a moe whose router selects nearly all experts",
        [Row("moe-spread, experts on the host", _SPREAD)],
    ),
}


def _nearly_full(subject: str, work: Work) -> Row:
    resident = Work(work.shape, prompt=work.prompt, batch=work.batch, flash=work.flash)
    title = f"{subject} on the host: prompt of {work.prompt}, {work.free_mib} MiB free"
    return Row(title, work, resident=replace(resident, contenders=(Contender.STOCK,)))


_WIDE = Work(
    "moe-wide",
    EXPERTS,
    prompt=8192,
    batch=2048,
    flash="on",
    free_mib=1536,
    # Stock default would take minutes over prompts this long.
    contenders=(Contender.BEST, Contender.SAME_MEMORY, Contender.ANY_MEMORY, *HELD[2:]),
    passes=4,
    # These cut the prompt into 8, 4, 3, 2 and 1, and each piece uploads the weights once.
    larger_micro_batches=(1024, 2048, 2816, 4096, 8192),
)
_WIDE_SHORT = replace(
    _WIDE,
    prompt=2048,
    contenders=(Contender.STOCK, *_WIDE.contenders),
    larger_micro_batches=(1024, 2048),
)
_WIDE_LONG = replace(
    _WIDE,
    prompt=32768,
    passes=2,
    contenders=(Contender.BEST, Contender.FERRY),
    larger_micro_batches=(),
)
_TIGHT = replace(_WIDE, prompt=4096, free_mib=512, contenders=HELD[1:], larger_micro_batches=())
_DENSE = replace(_WIDE, shape="8b", on_host=FEED_FORWARD)

WINDOW_PARTS = {
    "8b-8192": Part(
        "the window on a nearly full card: 8b with feed-forward weights on the host",
        [_nearly_full("8b, feed-forward", _DENSE)],
    ),
    **{
        f"wide-{work.prompt}": Part(
            f"the same for moe-wide with its experts on the host, and a prompt of {work.prompt}",
            [_nearly_full("moe-wide, experts", work)],
        )
        for work in (_WIDE_SHORT, _WIDE, _WIDE_LONG)
    },
    "tight": Part(
        "both models with a prompt of 4096, and only 1024 or 512 MiB free",
        [
            _nearly_full("8b, feed-forward", replace(_TIGHT, shape="8b", on_host=FEED_FORWARD)),
            _nearly_full("moe-wide, experts", replace(_TIGHT, free_mib=1024)),
            _nearly_full("moe-wide, experts", _TIGHT),
        ],
    ),
}
