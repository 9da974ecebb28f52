#!/bin/sh
# Each step runs only the jobs whose results its folder lacks.
set -e
jobs=$(dirname "$0")
submit run "$jobs/dark.yaml" --each 'frame=out/closed/frame/*.tif' --out out/dark --update
submit run "$jobs/correct.yaml" --rows out/frames.csv dark=out/dark:dark --out out/corrected --update
submit run "$jobs/threshold.yaml" histogram=out/corrected:histogram --out out/threshold --update
submit run "$jobs/spots.yaml" --each clean=out/corrected:clean threshold=out/threshold:level --out out/spots --update
