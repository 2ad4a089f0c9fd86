"""The run file's [network] and [tls] tables."""

from typing import Annotated, Literal

from pydantic import Field

from flower_dasa.config.section import Count, Positive, Section

DEFAULT_AGENTS = 8
MAX_AGENTS = 100_000


class NetworkSettings(Section):
    agents: Annotated[Count, Field(le=MAX_AGENTS)] | None = None
    topology: str = "auto"
    degree: Count = 4
    edge_probability: Annotated[Positive, Field(le=1)] | None = None
    edges: list[list[Annotated[int, Field(lt=MAX_AGENTS)]]] | None = None
    matrix: list[list[float]] | None = None
    rounds: Count | Literal["auto"] = 1
    acceleration: Literal["none", "chebyshev"] = "none"
    compression: Literal["none", "auto", "half", "8-bit", "4-bit", "ternary", "sparse"] = "none"
    peers: list[str] = Field(default_factory=list)
    bind: str | None = None
    timeout: Positive = 30.0
    setup_timeout: Positive | None = None
    stall_timeout: Positive = 3600.0
    min_agents: Count | None = None
    insecure: bool = False

    @property
    def patience(self) -> float:
        """Seconds that set-up waits for other agents."""
        return self.setup_timeout or 10 + 3 * self.timeout

    @property
    def size(self) -> int:
        """n: the number of agents as given, or else as the peers, matrix or edges imply."""
        listed = max((max(edge, default=0) + 1 for edge in self.edges or []), default=0)
        return self.agents or len(self.peers) or len(self.matrix or []) or listed or DEFAULT_AGENTS


class TlsSettings(Section):
    """PEM files. `{agent}` in a path stands for the agent's number."""

    authority: str | None = None
    certificate: str | None = None
    key: str | None = None
