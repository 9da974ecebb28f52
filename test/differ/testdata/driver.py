"""Runs the cases of route_python_test.go: reads one on each line of JSON, and answers with another. Usage: driver.py SUBMIT HOME"""

import json
import os
import sys

import numpy as np

import clfleet


def number(text):
    return int(text) if text.lstrip("-").isdigit() else float(text)


def both_ends(text):
    first, last = text.split("..")
    return range(int(first), int(last) + 1)


FORMS = {
    "text": str,
    "number": number,
    "list": lambda text: [number(item) for item in text.split(",")],
    "range": both_ends,
    "array": np.load,
}
OPTIONS = {"copied": {"transient": False}, "in place": {"in_place": True, "out": "out"}, "transient": {"transient": True}, "direct": {}}

loaded = {}  # the last case's program, for a repeat


def run(fleet, case):
    values = {"set": {}, "each": {}, "grid": {}, "rows": {}}
    for value in case["values"]:
        values[value["mode"]][value["name"]] = FORMS[value["form"]](value["text"])
    method = case["method"]
    if case["dir"] not in loaded:
        loaded.clear()
        program = fleet.load("job.yaml", **(values["set"] if method == "map" else {}))
        loaded[case["dir"]] = program.options(alone=case["alone"], tile=case["tile"], **OPTIONS[case["placement"]])
    program = loaded[case["dir"]]

    if method == "call":
        return program(**values["set"])
    if method == "future":
        return program.future(**values["set"]).result()
    if method == "map":
        return program.map(**values["each"])
    stored = program.submit(each=values["rows"].get("") or values["each"] or None, grid=values["grid"], **values["set"])
    try:
        return stored.result()
    finally:
        stored.delete()


def describe(results):
    """Saves each array in a file, and turns each table into rows of text."""
    arrays, tables = {}, {}
    for name, result in results.items():
        if isinstance(result, clfleet.Table):
            columns = [[str(cell) for cell in column.tolist()] for column in result.values()]
            tables[name] = [list(result), *zip(*columns, strict=True)]
        elif isinstance(result, list):
            arrays |= {f"{name}/{job}": array for job, array in enumerate(result) if array is not None}
        else:
            arrays[name] = result
    files = {name: f"result-{nth}.npy" for nth, name in enumerate(arrays)}
    for name, file in files.items():
        np.save(file, arrays[name])
    return {"arrays": files, "tables": tables}


def answer(fleet, case):
    os.chdir(case["dir"])
    try:
        return {"ending": "success"} | describe(run(fleet, case))
    except clfleet.JobsFailed as error:
        failures = {failure.job: failure.code for failure in error.failures}
        return {"ending": "failed jobs or outputs", "message": str(error), "failures": failures} | describe(error.partial)
    except clfleet.InvalidError as error:
        return {"ending": "a refusal", "message": str(error)}
    except (clfleet.ClosedError, clfleet.UnavailableError):
        raise
    except clfleet.Error as error:
        return {"ending": "failed jobs or outputs", "message": str(error)}


def main():
    with clfleet.connect(command=sys.argv[1], home=sys.argv[2], progress=False) as fleet:
        for line in sys.stdin:
            print(json.dumps(answer(fleet, json.loads(line))), flush=True)


main()
