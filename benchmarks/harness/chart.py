"""The manual's chart: how many times faster Boxwise is than the fastest peer of the same run."""

import matplotlib as mpl
from matplotlib.figure import Figure

WORKLOADS = {
    "cuda": {
        "yolo26s-obb, aerial, batch 16, training step": "yolo26s-obb step",
        "rtdetr-l, everyday, batch 16, training step": "RT-DETR step",
        "task-aligned, aerial, rotated": "task-aligned assignment",
        "multiclass_nms, rotated, batch 16": "rotated head to detections",
        "rotated IoU, scatter(8192, 1024)²": "rotated IoU, 8192²",
        "rotated NMS, clusters(10,000, 1024)": "rotated NMS, 10,000",
        "upright RoIAlign backward": "RoIAlign backward",
        "deformable attention, encoder, with backward": "deformable attention",
    },
    "cpu": {
        "task-aligned, aerial, rotated": "task-aligned assignment",
        "linear assignment, 56 of 900 × 300": "linear assignment",
        "multiclass_nms, rotated, batch 1": "rotated head to detections",
        "rotated IoU, scatter(1000, 50)²": "rotated IoU, dense",
        "rotated NMS, clusters(10,000, 1024)": "rotated NMS, 10,000",
        "upright RoIAlign backward": "RoIAlign backward",
        "deformable attention, encoder, with backward": "deformable attention",
        "warp (8, 1024, 1024, 3) uint8, any angle": "warp at any angle",
    },
}
OUR_OWN = {"nms_padded and glue"}  # timed as a peer, but made of Boxwise
INK, BAR = "#7d8590", "#2f81f7"  # on no background, these read on white and on black
STYLE = {
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "boxwise",  # so that the same figures give the same file
}


def _duration(micros):
    unit, size = ("µs", 1) if micros < 1e3 else ("ms", 1e3) if micros < 1e6 else ("s", 1e6)
    return f"{float(f'{micros / size:.3g}'):g} {unit}"


def _hardware(device, setup):
    name = setup["gpu back end" if device == "cuda" else "cpu back end"].removeprefix("works on ")
    return name if device == "cuda" else f"{name}, {setup['threads']} thread" + "s" * (setup["threads"] != "1")


def _bars(device, runs):
    """The hardware, and for each workload that ran beside a peer its label, Boxwise's time, and the best peer's."""
    found, hardware = {}, set()
    for _, setup, results in (run for run in runs if run[0] == device):
        for result in results:
            peers = [peer for peer in result.get("peers", {}).items() if peer[0] not in OUR_OWN]
            if result["name"] in WORKLOADS[device] and peers:
                found[result["name"]] = result["boxwise"], *min(peers, key=lambda peer: peer[1])
                hardware.add(_hardware(device, setup))
    if len(hardware) > 1:
        raise SystemExit(f"The files mix figures from {' and '.join(sorted(hardware))}.")
    return "".join(hardware), [(label, *found[name]) for name, label in WORKLOADS[device].items() if name in found]


def _panel(axes, hardware, bars, most):
    for y, (label, ours, peer, theirs) in enumerate(bars):
        gain = theirs / ours
        axes.text(1, y - 0.2, label, fontweight="bold", va="center")
        axes.text(most, y - 0.2, f"{_duration(ours)}; {peer} {_duration(theirs)}", ha="right", va="center", size=9)
        axes.barh(y + 0.2, gain - 1, 0.32, left=1, color=BAR)
        shown = f"{gain:,.{0 if gain >= 10 else 1}f}×"
        axes.text(1.08 * max(gain, 1), y + 0.23, shown, color=BAR, fontweight="bold", va="center")
    axes.set_title(hardware, loc="left", fontweight="bold", size=12)
    axes.set(xscale="log", xlim=(1, most), ylim=(max(map(len, WORKLOADS.values())) - 0.5, -0.5))
    axes.set_axis_off()


def draw(runs, path):
    """`runs` are as `report.merged` gives them."""
    panels = [(hardware, bars) for hardware, bars in (_bars(device, runs) for device in WORKLOADS) if bars]
    if not panels:
        raise SystemExit("The files hold none of the chart's workloads beside a peer.")
    most = 3 * max(theirs / ours for _, bars in panels for _, ours, _, theirs in bars)
    with mpl.rc_context(STYLE):
        figure = Figure((5.2 * len(panels), 4.4))
        figure.subplots_adjust(0.01, 0.07, 0.99, 0.92, wspace=0.1)
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            _panel(axes, *panel, most)
        key = "Bars: the fastest peer's time over Boxwise's, on a logarithmic scale. Times: Boxwise; that peer."
        figure.text(0.01, 0.015, key, size=9)
        figure.savefig(path, transparent=True, metadata={"Date": None} if path.suffix == ".svg" else None)
