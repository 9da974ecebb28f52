"""Does what analyse.sh does."""

from pathlib import Path

import clfleet

with clfleet.connect() as fleet:
    dark, correct, threshold, spots = (fleet.load(Path(__file__).with_name(f"{name}.yaml")) for name in ["dark", "correct", "threshold", "spots"])
    for status in [
        dark.update("out/dark", each={"frame": "out/closed/frame/*.tif"}),
        correct.update("out/corrected", each="out/frames.csv", dark="out/dark:dark"),
        threshold.update("out/threshold", histogram="out/corrected:histogram"),
        spots.update("out/spots", each={"clean": "out/corrected:clean"}, threshold="out/threshold:level"),
    ]:
        print(f"{status.name} ran {status.jobs - status.kept} of {status.jobs} jobs")
