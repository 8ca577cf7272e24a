#!/bin/sh
# Package the chart into the current folder, with this image as its default: package-chart.sh IMAGE
set -eu

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R "$(dirname "$0")/../deploy/chart" "$copy"
sed "s|^image: \"\"|image: \"$1\"|" "$copy/chart/values.yaml" >"$copy/values.yaml"
mv "$copy/values.yaml" "$copy/chart/values.yaml"
helm package "$copy/chart"
