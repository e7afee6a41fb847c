"""A run that logs every type of entry."""

from tests.harness import BRIEF, QUICKSTART
from tests.pictures import toml

PROMPT = '=1+1, "</script><img src=x onerror=alert(1)>"\né'
CLASSES = ["<img src=x onerror=alert(2)>", *"bcdefghij"]


def everything(yard):
    tables = {
        "callback.watch": {"use": "watch", "bins": 4},
        "callback.look": {"use": "preview", "dataset": "val", "show": "batch.image", "count": 4},
        "callback.note": {"use": "note", "text": PROMPT},
        "metric.mixed": {
            "use": "confusion",
            "in": {"logits": "net.logits", "target": "batch.label"},
            "class_names": CLASSES,
            "on": "val",
        },
        "callback.saboteur": {"use": "saboteur"},
    }
    file = yard.write("everything.toml", "\n".join(f"{k} = {toml(v)}" for k, v in tables.items()))
    return [QUICKSTART, file, *BRIEF, "run={steps=8,log_every=1}"]


def interrupted(yard, *words, env=None):
    """Killed after records that its checkpoint does not cover, and resumed."""
    yard.fails("run", *words, env=(env or {}) | {"PROBE_FAULT": "kill@8"}, status=-9)
    return yard.train(*words, env=env)
