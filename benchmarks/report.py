"""Turns the benchmark's results into tables and plots."""

import matplotlib

matplotlib.use("svg")
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "coucx", "font.size": 9})
from matplotlib import pyplot  # noqa: E402

GROUPS = {"targets": "Targets", "lists": "Lists of blocks and lending",
          "interfaces": "Interfaces", "operations": "Other operations", "sizes": "Sizes",
          "setups": "Peers, workers and progress modes"}
TRANSPORTS = {"shm": "same host", "tcp": "TCP"}
COLOURS = ["#1f6fb2", "#e08214"]


def figure(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def ratio_text(rival):
    text = f"{figure(rival['ratio'])}x ({figure(rival['low'])}–{figure(rival['high'])})"
    return f"**{text}**" if rival["target"] and rival["ratio"] < rival["target"] else text


def speed_text(cell):
    if cell["test"].endswith("_lat"):
        return f"{cell['latency_us']:.3g} µs" + (f", p99 {cell['p99_us']:.3g}" if cell["p99_us"] else "")
    if cell["size"] >= 4096 or "_list_" in cell["test"]:
        return f"{cell['bytes_per_s'] / 1e9:.3g} GB/s"
    return f"{cell['msg_per_s'] / 1e6:.3g} M/s"


def table(header, rows):
    return ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)] + [""]


def by_name(cells, **wanted):
    """Maps each workload to its result on each version of UCX."""
    named = {}
    for cell in cells:
        if all(cell[key] == value for key, value in wanted.items()):
            named.setdefault(cell["name"], {})[cell["ucx"]] = cell
    return named


def comparison_rows(named, versions):
    for name, results in named.items():
        rivals = dict.fromkeys(rival for cell in results.values() for rival in (*cell["rivals"], *cell["failures"]))
        for index, rival in enumerate(rivals):
            found = [results.get(version, {}).get("rivals", {}).get(rival) for version in versions]
            targets = dict.fromkeys(figure(each["target"]) for each in found if each and each["target"])
            row = [name if index == 0 else "", rival, " / ".join(targets)]
            for version, each in zip(versions, found):
                missing = "the rival failed" if version in results else "not run"
                row += [ratio_text(each) if each else missing, speed_text(results[version]) if index == 0 and version in results else ""]
            yield row


def limit_tables(limits):
    def each_cost(costs):
        return "; ".join(f"{figure(each['us_each'])} at {each['count']:,}" for each in costs)

    for program, title, text in (("stalls", "Longest gap between ticks of 0.2 ms, during an operation of 128 MiB (ms)", figure),
                                 ("growth", "Cost of each, when there are many (µs)", each_cost),
                                 ("owners", "A busy owner's 32 MB, and 1 MiB after importing its region again (ms)", figure)):
        runs = [each for each in limits if each["program"] == program]
        if runs:
            yield from (f"### {title}", "")
            yield from table(["", *(f"UCX {each['ucx']}, {TRANSPORTS[each['transport']]}" for each in runs)],
                             ([name, *(text(each["figures"][name]) for each in runs)] for name in runs[0]["figures"]))


def tables(results, versions):
    lines = []
    for group, title in GROUPS.items():
        for transport, place in TRANSPORTS.items():
            named = by_name(results["cells"].values(), group=group, transport=transport)
            header = ["workload", "against", "target", *(text for each in versions for text in (f"UCX {each}", "coucx"))]
            if named:
                lines += [f"### {title}, {place}", "", *table(header, comparison_rows(named, versions))]
    rows = [[each["ucx"], f"{each['connections']}, {TRANSPORTS[each['transport']]}{', explicit worker' * (each['worker'] == 'shared')}",
             f"{each['connect_ms']:.2f} ms", f"{each['bytes_per_connection'] / 1e6:.3f} MB",
             f"{each['idle_cpu_percent']:.3f}%", f"{each['busy_rate_among_idle']:.2f}x"]
            for each in results["connections"].values()]
    if rows:
        header = ["UCX", "connections", "to connect", "memory at each end", "idle CPU", "a busy one's rate among them"]
        lines += ["### Connections", "", *table(header, rows)]
    return "\n".join(lines + list(limit_tables(results["limits"].values())))


def finish(canvas, panels, path):
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None, "Creator": None})
    pyplot.close(canvas)


def plot_targets(cells, versions, path):
    canvas, panels = pyplot.subplots(1, 2, figsize=(10, 5), layout="constrained")
    for panel, (transport, place) in zip(panels, TRANSPORTS.items()):
        named = {name: results for name, results in by_name(cells, group="targets", transport=transport).items()
                 if all("raw UCP" in cell["rivals"] for cell in results.values())}
        for index, (version, colour) in enumerate(zip(versions, COLOURS)):
            points = [(row + 0.3 * index - 0.15, results[version]["rivals"]["raw UCP"])
                      for row, results in enumerate(named.values()) if version in results]
            panel.hlines([y for y, _ in points], [each["low"] for _, each in points], [each["high"] for _, each in points], colour)
            panel.plot([each["ratio"] for _, each in points], [y for y, _ in points], "o", color=colour, label=f"UCX {version}")
        panel.set_yticks(range(len(named)), named)
        panel.invert_yaxis()
        panel.axvline(1, color="grey", linewidth=0.8)
        panel.set(title=place, xscale="log", xlabel="speed relative to hand-written UCP")
        panel.set_xticks([0.5, 1, 2, 5] if transport == "shm" else [1, 3, 10, 30, 100, 300])
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.xaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
        panel.legend(frameon=False)
    finish(canvas, panels, path)


def plot_sizes(cells, version, path):
    canvas, panels = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for panel, (transport, place) in zip(panels, TRANSPORTS.items()):
        chosen = [cell for cell in cells if (cell["group"], cell["transport"], cell["ucx"]) == ("sizes", transport, version)
                  and cell["size"] > 0 and "raw UCP" in cell["rivals"]]
        families = list(dict.fromkeys(cell["test"].split("_")[0] for cell in chosen))
        for test in dict.fromkeys(cell["test"] for cell in chosen):
            series = [cell for cell in chosen if cell["test"] == test]
            family, kind = test.split("_")
            panel.plot([cell["size"] for cell in series], [cell["rivals"]["raw UCP"]["ratio"] for cell in series],
                       ".-" if kind == "bw" else ".:", color=f"C{families.index(family)}", label=test)
        panel.axhline(1, color="grey", linewidth=0.8)
        panel.set(title=f"{place}, UCX {version}", xscale="log", yscale="log", xlabel="bytes", ylabel="speed relative to hand-written UCP")
        panel.set_yticks([0.5, 1, 2, 5, 10] if transport == "shm" else [1, 3, 10, 30, 100, 300])
        panel.yaxis.set_major_formatter("{x:g}x")
        panel.yaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
        if chosen and transport == "tcp":
            panel.legend(frameon=False, ncols=2)
    finish(canvas, panels, path)


def write(results, directory):
    cells = list(results["cells"].values())
    versions = list(dict.fromkeys(each["ucx"] for each in (*cells, *results["connections"].values(), *results["limits"].values())))
    preface = (f"# Benchmark results\n\nOn {results['machine']}. Each ratio is coucx's speed over the rival's: the median, then "
               "the quartiles.\nBold ones miss their target.\n\n")
    (directory / "results.md").write_text(preface + tables(results, versions))
    if cells:
        plot_targets(cells, versions, directory / "targets.svg")
        plot_sizes(cells, versions[0], directory / "sizes.svg")
