"""What a budget alert says."""

from tailwatch_analyzer.slo.burn import policy_for
from tailwatch_analyzer.slo.ledger import Account
from tailwatch_analyzer.slo.tally import DAY_S, HOUR_S, MINUTE_S, Tally

TOO_SLOW = {
    "duration": "took over {}",
    "first_token": "took over {} to the first token",
    "per_token": "took over {} for each token",
}


def burn_summary(
    account: Account, percentile: float, period: Tally, burn: Tally, now_s: float
) -> str:
    slo, counts = account.slo, burn.total
    policy = policy_for(percentile, slo.period_days)
    which = ", ".join(filter(None, [slo.route, slo.model]))
    slow = TOO_SLOW[slo.measure].format(f"{slo.limits_ms[percentile]:,.10g} ms")
    left_ratio = policy.left_ratio(period.total)
    # Of a shorter record, the budget so far is a share of the requests so far.
    recorded_s = now_s - period.start_s[0]
    over = _lasting(recorded_s if recorded_s < policy.period_s - HOUR_S else policy.period_s)
    return (
        f"{account.service} is spending its p{percentile:g} error budget "
        f"{_about(counts.bad_ratio / policy.allowed)} times as fast as it may: in the last "
        f"{_lasting(now_s - burn.start_s[0])}, {counts.bad:,.0f} of {counts.requests:,.0f} requests"
        f"{which and f' ({which})'} failed or {slow}. That is {_about(100 * counts.bad_ratio)}%, "
        f"and the SLO allows {100 * policy.allowed:g}%. The budget of the last {over} "
        + (f"has {left_ratio:.0%} left." if left_ratio > 0 else "is spent.")
    )


def burn_advice(urgent: bool) -> str:
    return (
        f"{'Look now' if urgent else 'Look within a working day'} for steady failures or for short "
        "spikes that keep coming back, since no other incident accounts for these requests. "
        "`tailwatch slo` shows each window's burn rate."
    )


def _about(number: float) -> str:
    return f"{number:,.0f}" if number >= 9.95 else f"{number:.2g}"


def _lasting(seconds: float) -> str:
    for unit_s, name in ((DAY_S, "days"), (HOUR_S, "hours")):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {name}"
    return f"{seconds / MINUTE_S:.0f} min"
