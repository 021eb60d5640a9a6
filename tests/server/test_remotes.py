"""Other nodes as replicas."""

from tests.server.support import outputs, puppet, serving, write_puppet
from tests.support.processes import wait_for


def test_a_node_serves_until_it_dies_and_nothing_loops(tmp_path):
    folder = write_puppet(tmp_path / "puppet")
    with serving(folder) as front, serving(folder) as node:

        def remotes_ready(server):
            return [each.ready for each in server.state().replicas if each.remote]

        def pids():
            return {outputs(front.infer(puppet()).json())["pid"][0] for _ in range(6)}

        urls = [f"http://127.0.0.1:{server.port}" for server in (node, front)]
        front.change({"routing": "round_robin"}, setup={"remotes": urls})
        wait_for(lambda: remotes_ready(front) == [True, False])  # Itself would be a loop.
        assert pids() == {front.state().replicas[0].pid, node.state().replicas[0].pid}
        assert front.infer(puppet(), **{"tailwatch-forwarded": "1"}).status_code == 508
        with front.under_load(puppet(5)) as seen:
            node.process.kill()
            wait_for(lambda: remotes_ready(front) == [False, False])
        assert set(seen) == {(200, "1")}
        with serving(folder, port=node.port) as successor:
            wait_for(lambda: successor.state().replicas[0].pid in pids())
