"""Draws the ladder's speed-ups."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.ladder import PLANNED, speed_up

FASTER, SLOWER, CHOSEN = "#2a6fb0", "#c8553d", "#6b7280"


def draw(record: dict[str, Any], path: Path) -> None:
    """A panel for each job, with a bar for each kernel that starts at the baseline."""
    jobs = record["figures"]["jobs"]
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = figure.subplots(1, len(jobs), sharex=True, sharey=True, squeeze=False)[0]
    every = [speed_up(job, name) for job in jobs for name in job["kernels"]]
    for panel, job in zip(panels, jobs, strict=True):
        for place, name in enumerate(job["kernels"]):
            ratio = speed_up(job, name)
            colour = CHOSEN if name == PLANNED else FASTER if ratio >= 1 else SLOWER
            panel.barh(place, ratio - 1, left=1, height=0.7, color=colour)
            label = f" {ratio:,.{0 if ratio >= 10 else 1}f}×"
            panel.text(max(ratio, 1), place, label, va="center", fontsize=9)
        panel.set_title(f"d = {job['d']}, k = {job['k']}", fontsize=11)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(left=False)

    names = ["no --kernel" if name == PLANNED else name for name in jobs[0]["kernels"]]
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    panels[0].set(xscale="log", xlim=(min(every) / 1.5, max(every) * 5))
    panels[0].xaxis.set_major_formatter("{x:g}×")
    panels[0].xaxis.set_minor_formatter("")
    figure.suptitle("Speed-up over naive, in summed kernel time")
    caveat = "" if record["figures"]["kind"] == "gpu" else "A CPU, not a GPU: "
    figure.supxlabel(f"{caveat}{record['device']}", fontsize=9)
    figure.savefig(path, dpi=110, metadata={"Software": None})
