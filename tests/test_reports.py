import csv
import io

from samples import SQUARE, on_cpu
from test_store import correct

from warpsmith.db.store import Store
from warpsmith.records import Draft, Reply, Rules


def test_trajectories_are_whole_and_a_formula_stays_text(cli):
    draft = Draft(origin="=1+1", reply=Reply(text='a,"b"\nc'), source="@x\n\x1b[2J", verdict=correct(2, 1))
    Store(str(cli.folder / "warpsmith.db")).add(SQUARE, [draft])
    (line,) = cli("attempts", "--format", "jsonl").rows
    assert (line["source"], line["reply"]["text"]) == (draft.source, draft.reply.text)
    (row,) = csv.DictReader(io.StringIO(cli("attempts", "--format", "csv").out))
    assert (row["origin"], row["source"], row["latency_us"]) == ("'=1+1", "'@x\n\\x1b[2J", "2.0")


def test_replay_best_names_what_changed_and_fails_on_a_regression(cli):
    cli("eval", cli.write("square.py", SQUARE.source), cli.write("kernel.py", on_cpu(inside="time.sleep(0.001)")))
    store = Store(str(cli.folder / "warpsmith.db"))
    attempt = store.attempt(1)

    def replay_after_storing(source, microseconds):
        environment = attempt.verdict.environment.model_copy(update={"torch": "2.0"})
        then = {"environment": environment, "rules": Rules(language="cpp")}
        verdict = correct(microseconds, microseconds).model_copy(update=then)
        store.add(SQUARE, [Draft(origin="earlier", source=source, verdict=verdict)])
        done = cli("replay", "--best", "--json")
        assert done.rows[0]["environment"]["torch"][0] == "2.0"
        return done.code, done.rows[0]["regression"]

    store.set_verdict(attempt, correct(1e9, 1e9))
    assert replay_after_storing(attempt.source, 1e8) == (0, None)
    assert replay_after_storing(attempt.source, 100) == (1, "it is slower than it was")
    assert replay_after_storing(on_cpu("x[i]"), 10) == (1, "it is now incorrect")
    assert len(cli("attempts", "--json").rows) == 4
