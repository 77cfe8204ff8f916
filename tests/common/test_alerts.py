"""conf/alerts.yml. Other tests hold the monitoring page's names, types and labels to what the servers serve."""

import json
import re
import shutil

import pytest
import yaml

from tests.support.processes import ROOT, run
from tests.support.scraping import documented

FILE = ROOT / "conf/alerts.yml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]}

# Each series has a sample a minute: first while all is well, and then in trouble.
FLAG, COUNT, RISE = ("1x60", "0x60"), ("0x60", "2x60"), ("5x60", "0+1x60")
DISK = {"emberlog_broker_disk_size_bytes": ("1000x60", "1000x60")}
CASES = {
    "EmberlogDown": {"up": ("1x60", "1 0x59"), "emberlog_http_requests_total": ("1+1x60", "1 stale")},
    "EmberlogRegistryNotReady": {"emberlog_registry_ready": FLAG},
    "EmberlogHttpErrors": {'emberlog_http_requests_total,status="500",route="/subjects"': RISE},
    "EmberlogBrokerNotReady": {"emberlog_broker_ready": FLAG},
    "EmberlogPartitionsOffline": {"emberlog_broker_offline_partitions": COUNT},
    "EmberlogWritesRefused": {"emberlog_broker_under_min_isr_partitions": COUNT},
    "EmberlogDiskErrors": {"emberlog_broker_failed_partitions": COUNT},
    "EmberlogPartitionsDamaged": {"emberlog_broker_damaged_partitions": ("0x57 1x2", "1x60")},
    "EmberlogTieringFailing": {"emberlog_broker_remote_failing_partitions": COUNT},
    "EmberlogDamageRepaired": {"emberlog_broker_repairs_total": ("1x60", "0x30 1x29")},
    "EmberlogUnderReplicated": {"emberlog_broker_under_replicated_partitions": ("0x55 2x4", "2x60")},
    "EmberlogDiskAlmostFull": {"emberlog_broker_disk_free_bytes": ("60x60", "40x60"), **DISK},
    "EmberlogDiskFilling": {"emberlog_broker_disk_free_bytes": ("300x60", "400-2x60"), **DISK},
    "EmberlogLagGrowing": {'emberlog_group_lag,group="g",topic="t"': ("90000-1000x60", "0+100x60")},
    "EmberlogQueryNotRunning": {"emberlog_job_query_running": ("1x57 0x2", "0x60")},
    "EmberlogQueryFailing": {"emberlog_job_query_failures_total": ("0x50 1x9", "0+1x60")},
    "EmberlogValidatorRaising": {'emberlog_job_verdicts_total,result="ERROR"': RISE},
    "EmberlogDeadLetters": {"emberlog_job_dead_letters_total": RISE},
}


@pytest.mark.parametrize("alert", RULES)
def test_a_rule_uses_real_metrics_and_labels(alert):
    expression, metrics = RULES[alert]["expr"], documented()
    names = set(re.findall(r"emberlog_\w+", expression))
    assert names
    assert names <= metrics.keys()
    used = re.findall(r"(\w+)(?:=~?|!=)\"", expression) + re.findall(r"\$labels\.(\w+)", str(RULES[alert]))
    used += [label for group in re.findall(r"(?:by|on) \((.*?)\)", expression) for label in group.split(", ")]
    assert set(used) <= {"job", "instance"}.union(*(metrics[name][1] for name in names))
    for function, name in re.findall(r"(rate|increase|deriv|predict_linear)\((\w+)", expression):
        assert metrics[name][0] == ("counter" if function in ("rate", "increase") else "gauge")


@pytest.mark.slow
def test_promtool_accepts_the_rules_and_each_fires_only_in_trouble(tmp_path):
    promtool = shutil.which("promtool") or ROOT / ".tools/promtool"
    assert shutil.which(promtool), "promtool is not installed: run scripts/install-test-servers"
    assert f"SUCCESS: {len(RULES)} rules found" in run([promtool, "check", "rules", "--lint-fatal", FILE], tmp_path)
    assert CASES.keys() == RULES.keys()

    def scenario(alert, in_trouble):
        inputs = [
            {"series": re.sub(r"^\w+", r'\g<0>{job="j",instance="i"', name) + "}", "values": values[in_trouble]}
            for name, values in CASES[alert].items()
        ]
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
        check = {"expr": firing, "eval_time": "60m", "exp_samples": [{"labels": "{}", "value": int(in_trouble)}]}
        return {"name": alert, "interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    tests = [scenario(alert, in_trouble) for alert in CASES for in_trouble in (False, True)]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(FILE)], "tests": tests}))
    assert "SUCCESS" in run([promtool, "test", "rules", "tests.yml"], tmp_path)
