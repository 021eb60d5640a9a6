"""Sets the pages against the truth."""

import statistics
from collections import Counter, defaultdict

from sklearn.metrics import adjusted_rand_score

from tailwatch_cli.demo.lab.kinds import UNKNOWN
from tailwatch_cli.demo.lab.trial import LEAST_SLOWDOWN, slowdown

LATE_S = 15  # A page this long after its fault has ended still belongs to it.
QUICKEST_S = 2  # A page that comes sooner was on its way before the fault.
MISSED, UNTOLD = "(no page)", "(cannot tell)"
WHEN = ("first", "final")


def matched(trials, pages):
    """Each trial with its pages, and the pages that belong to none."""
    found = [
        trial
        | {
            "slowdown": slowdown(trial["before"], trial["during"]),
            "pages": [
                page
                for page in pages
                if page["service"] == trial["service"]
                and trial["start_s"] <= page["paged_s"] <= trial["end_s"] + LATE_S
            ],
        }
        for trial in trials
    ]
    claimed = {page["id"] for trial in found for page in trial["pages"]}
    return found, [page for page in pages if page["id"] not in claimed]


def causes(trial, when):
    return trial["pages"][0][when]["causes"] if trial["pages"] else []


def said(trial, when):
    if not trial["pages"]:
        return MISSED
    return next((cause["kind"] for cause in causes(trial, when)), UNTOLD)


def is_right(trial, when):
    """A fault of no listed kind needs the right stage too, where its server shows stages."""
    if trial["kinds"] != [UNKNOWN]:
        return said(trial, when) in trial["kinds"]
    if not trial["stage"]:
        return said(trial, when) in (UNKNOWN, UNTOLD)
    return said(trial, when) == UNKNOWN and causes(trial, when)[0]["stage"] == trial["stage"]


def summary(trials):
    """Of one server's trials. A fault that did not bite is counted, and not scored."""
    bit = [each for each in trials if each["slowdown"] >= LEAST_SLOWDOWN]
    paged = [each for each in bit if each["pages"]]
    groups = defaultdict(list)
    for each in bit:
        group = "unlisted" if each["kinds"] == [UNKNOWN] else "listed"
        groups["pairs" if len(each["kinds"]) > 1 else group].append(each)
    found = {"faults": len(trials), "did not bite": len(trials) - len(bit)}
    found |= {"missed": len(bit) - len(paged)}
    found |= {"repeated pages": sum(len(each["pages"]) - 1 for each in paged)}
    for name, group in sorted(groups.items()):
        for when in WHEN:
            found[f"{name} right, {when}"] = _share([is_right(each, when) for each in group])
    if pairs := groups.get("pairs"):
        named = ({cause["kind"] for cause in causes(each, "final")[:3]} for each in pairs)
        both = [kinds >= set(each["kinds"]) for kinds, each in zip(named, pairs, strict=True)]
        found["pairs with both in the top 3"] = _share(both)
    if aimed := [each for each in paged if each["victim"] and len(each["kinds"]) == 1]:
        found["right replica"] = _share(
            [[c["instance"] for c in causes(e, "final")[:1]] == [e["victim"]] for e in aimed]
        )
    if delays_s := [each for each in map(_delay_s, paged) if each >= QUICKEST_S]:
        found["median time to page"] = f"{statistics.median(delays_s):.1f} s"
    if singles := [each for each in paged if len(each["kinds"]) == 1]:
        # A spike with no pattern is in a group of its own.
        ids = [each["pages"][0]["pattern"] or -each["pages"][0]["id"] for each in singles]
        index = adjusted_rand_score([each["fault"] for each in singles], ids)
        found["patterns, adjusted Rand index"] = f"{index:.2f}"
    return found


def report(trials, pages, start_s):
    trials, strays = matched(trials, pages)
    lines = []
    for server in sorted({each["server"] for each in trials}, reverse=True):
        own = sorted(
            (each for each in trials if each["server"] == server),
            key=lambda each: (each["fault"], each["strength"]),
        )
        lines += [f"\n== {server}", *(_row(each, start_s) for each in own)]
        lines += ["\nConfusion matrix, by row: the truth, and the kinds at top-1", *_confusion(own)]
        lines += ["", *(f"{name:<32}{value}" for name, value in summary(own).items())]
    lines.append(f"\nPages for a service that had no fault: {len(strays)}")
    for page in strays:
        at_s = page["paged_s"]
        beside = [e["fault"] for e in trials if e["start_s"] <= at_s <= e["end_s"] + LATE_S / 2]
        notes = [f"beside {' and '.join(beside)}"] if beside else []
        if client := page.get("client"):
            notes.append(f"{slowdown(client['usual'], client['lately']):.1f}x at the client")
        where = f"at {at_s - start_s:.0f} s, {page['service']}"
        lines.append(f"  {', '.join([where, *notes])}: {page['first']['summary']}")
    return "\n".join(lines)


def _confusion(trials):
    rows = defaultdict(list)
    for each in trials:
        if each["slowdown"] >= LEAST_SLOWDOWN:
            rows[each["fault"]].append(each)
    for fault, group in rows.items():
        counts = (Counter(said(each, when) for each in group).most_common() for when in WHEN)
        first, final = (", ".join(f"{kind} {n}" for kind, n in each) for each in counts)
        yield f"{fault:<32}first: {first:<52} final: {final}"


def _row(trial, start_s):
    text = f"{trial['fault']:<32}{trial['level']:<7}at {trial['start_s'] - start_s:4.0f} s "
    text += f"{trial['slowdown']:5.1f}x  "
    if trial["slowdown"] < LEAST_SLOWDOWN:
        text += "(did not bite) "
    if not trial["pages"]:
        return text + MISSED
    verdicts = (
        said(trial, when)
        + "".join(f"/{cause['stage']}" for cause in causes(trial, when)[:1])
        + ("" if is_right(trial, when) else " WRONG")
        for when in WHEN
    )
    page = trial["pages"][0]
    text += f"incident {page['id']} after {_delay_s(trial):.1f} s, pattern {page['pattern']}: "
    return text + " > ".join(verdicts)


def _delay_s(trial):
    return trial["pages"][0]["paged_s"] - trial["start_s"]


def _share(results):
    return f"{sum(results)} of {len(results)} ({sum(results) / len(results):.0%})"
