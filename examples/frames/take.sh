#!/bin/sh
# Stands in for a measurement: 16 frames with the shutter closed, and $1 of two samples, which out/frames.csv lists.
set -e
camera=$(dirname "$0")/camera.yaml
submit run "$camera" lit=0 --each shot=1001..1016 --out out/closed --update
submit run "$camera" --each "shot=1..$1" --out out/sample --update
cd out
ls sample/frame/*.tif | awk 'BEGIN { print "frame,sample" } { print $0 "," (NR % 4 ? "treated" : "control") }' >frames.csv
