"""A model, a sandbox and an observer that answer at once, for tests of the loop."""

from samples import correct

from warpsmith.llm.model import Stop
from warpsmith.records import (
    CallSpec,
    Certificate,
    Check,
    Environment,
    Facts,
    Reply,
    Status,
    TaskReport,
    Usage,
    ValueSpec,
    VerdictRecord,
)

ENVIRONMENT = Environment(device="fake", threads=1, torch="2", compiler="", python="", warpsmith="")


def kernel(behaviour):
    """Its first line tells FakeSandbox what to say: a status, or a time, with "racy" if it fails to certify."""
    return f"# {behaviour}\nclass ModelNew:\n    def forward(self): ...\n"


class FakeModel:
    """Each reply is a kernel's behaviour, a whole Reply, or an exception to raise."""

    name = "fake"

    def __init__(self, *replies):
        self.replies, self.questions = list(replies), []

    def ask(self, question):
        self.questions.append(question)
        reply = self.replies.pop(0) if self.replies else Stop("no more replies")
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Reply):
            return reply
        return Reply(text=f"```python\n{kernel(reply)}```", usage=Usage(input_tokens=90, output_tokens=10, dollars=1))


class FakeSandbox:
    kind, device, torch, width = "cpu", "fake", "2", 1

    def __init__(self, refusal=None, outages=0):
        self.refusal, self.outages, self.judged = refusal, outages, []

    def prepare(self, jobs, say):
        pass

    def describe(self, task, rules, **options):
        value = ValueSpec(name="x", type="int", text="1")
        call = CallSpec(parameters=("x",), inputs=value, outputs=value, weights=())
        facts = Facts(call=call, truth="exact", variations=(), tolerance=0)
        return TaskReport(environment=ENVIRONMENT, facts=facts, refusal=self.refusal)

    def evaluate(self, task, source, rules):
        word = source.split()[1]
        self.judged.append(word)
        if self.outages:
            self.outages -= 1
            word = "infra_error"
        verdict = correct(int(word), int(word)) if word.isdigit() else VerdictRecord(status=Status(word), message=word)
        return verdict.model_copy(update={"rules": rules, "environment": ENVIRONMENT})

    def certify(self, task, source, rules, **options):
        check = Check(name="racecheck", result="failed" if "racy" in source else "passed")
        return Certificate(source=source, verdict=self.evaluate(task, source, rules), checks=(check,))


class Listener:
    def __init__(self):
        self.notices = []

    def doing(self, task, text):
        pass

    def judged(self, attempt):
        pass

    def notice(self, task, text):
        self.notices.append(text)
