import httpx
import pytest

import tailwatch
from tests.end_to_end.scorer import scoring
from tests.support.processes import wait_for


@pytest.mark.alone
@pytest.mark.parametrize("normal_s", [35, pytest.param(300, marks=pytest.mark.slow)])
def test_a_slowdown_pages_and_its_end_resolves(tmp_path, normal_s):
    with scoring(tmp_path) as scorer:
        scorer.load(normal_s)
        assert scorer.hook.statuses == []
        scorer.load_until_notice(slowdown=5)
        scorer.load_until_notice(slowdown=1)
        assert scorer.hook.statuses == ["firing", "resolved"]

        (alert,) = scorer.hook.notices[0]["alerts"]
        assert alert["labels"]["service"] == "scorer"
        assert "in the model stage" in alert["annotations"]["summary"]
        assert httpx.get(alert["generatorURL"]).is_success

        def counted():
            with tailwatch.connect(scorer.stack.data) as db:
                query = "SELECT count(*) FROM requests WHERE route = '/predict'"
                return db.sql(query).fetchall() == [(scorer.sent,)]

        wait_for(counted)
