"""A whole model's result, as a table, as JSON and as bars."""

from typing import Any

from warpsmith.records.accelerations import MODES, Acceleration, ModelTimes, RegionRecord, setting
from warpsmith.report.terminal import say_table
from warpsmith.text import duration, printable, shorten

_LISTED_UNTRIED = 5
_BAR_SEGMENTS = 8


def outcome(region: RegionRecord) -> str:
    if region.kept:
        group = f" as one of {region.together}" if region.together > 1 else ""
        kernel = "" if region.has_kernel else ", with no kernel of its own"
        return f"kept{group}: {region.speedup:.2f}x of the whole{kernel}"
    return region.reason or ("waiting for replies" if region.is_open else "not tried")


def advice(record: Acceleration) -> str | None:
    """What to use if there is no package."""
    if record.module or not record.times:
        return None
    over_eager = record.times.speedup_vs["eager"]
    gain = f", {over_eager:.2f}x as fast as eager mode" if record.times.baseline != "eager" else ""
    return f"The best free setting is {setting(record.times.baseline)}{gain}."


def as_json(record: Acceleration) -> dict[str, Any]:
    """The figures are None while replies are awaited."""
    times, gained = record.times, record.module is not None
    hidden = {"task", "patterns"}
    return {
        "path": record.path,
        "module": record.module,
        "speedup": times and (times.speedup if gained else 1.0),
        "baseline": times and times.baseline,
        "speedup_vs": times and times.speedup_vs,
        "error": times and times.error,
        "mode": MODES[times.setting] if times and times.setting else None,
        "times": times and times.model_dump(mode="json"),
        "advice": advice(record),
        "regions": [region.model_dump(mode="json", exclude=hidden) for region in record.regions],
    }


def _show_times(times: ModelTimes) -> None:
    def cell(time_us: float | None, peak: int | None) -> str:
        return "" if time_us is None else duration(time_us) + (f", {peak / 1e9:.2f} GB" if peak else "")

    rows = [["whole model", "without", "with the kernels" if times.with_kernels_us else ""]]
    for name, time_us in times.latency_us.items():
        with_kernels = cell(times.with_kernels_us.get(name), times.with_kernels_peak_bytes.get(name))
        rows.append([name, cell(time_us, times.peak_bytes.get(name)), with_kernels])
    say_table([*rows, *([name, "fails", shorten(why, 80)] for name, why in times.failures.items())])


def show_acceleration(record: Acceleration) -> None:
    untried = [region for region in record.regions if outcome(region) == "not tried"]
    rows = [["region", "calls", "before", "room", "after", ""]]
    for region in record.regions:
        if region not in untried[_LISTED_UNTRIED:]:
            after = duration(region.after_us) if region.kept and region.after_us else ""
            times = duration(region.time_us), duration(region.room_us), after
            rows.append([region.name, str(region.calls), *times, shorten(outcome(region).partition("\n")[0], 120)])
    if record.regions:
        say_table(rows)
    if not record.times:
        return
    print()
    _show_times(record.times)
    if record.module and record.times.setting:
        ratio = record.times.memory_ratio
        memory = f", in {ratio:.0%} of the memory" if ratio else ""
        print(f"\n{record.times.speedup:.2f}x of {record.times.baseline}{memory}.", end=" ")
        print(f"The output differs by {record.times.error:.1e} of its norm.")
        use = setting(record.times.setting, f"{record.module}.compile")
        print(printable(f"pip install {record.path}, and use {use}."))
    else:
        room = sum(region.room_us for region in record.regions)
        left = f"Its regions are {duration(room)} above their floors, of {duration(record.before_us)}."
        print(f"\n{advice(record)} {left if record.regions else 'The compiler traces no region of it.'}")


def bars(record: Acceleration) -> dict[str, list[tuple[str, float]]]:
    """The profiler's time by region, before and after. Both have the same segments in the same order."""
    shown = sorted(record.regions, key=lambda region: (not region.kept, -region.time_us))[:_BAR_SEGMENTS]

    def bar(total: float, times: list[float]) -> list[tuple[str, float]]:
        return [*zip((region.name for region in shown), times, strict=True), ("the rest", max(0.0, total - sum(times)))]

    found = {"before": bar(record.before_us, [region.time_us for region in shown])}
    if record.module and record.after_us:
        found["after"] = bar(record.after_us, [region.after_us or 0.0 for region in shown])
    return found
