#!/bin/bash
# Every setting by every arm, tuned run by run, and then the table. Run it again, and it goes on where it stopped.
#
#   benchmarks/all_settings.sh FOLDER_OF_THE_10605_IMAGES [flags of kacim train, such as --devices 8]
set -euo pipefail
melanoma=${1:?Give the folder of the 10605 melanoma images.}
shift
flags=("$@")

study() {
    kacim train --out "results/all/$1" "${@:2}" ${flags[@]+"${flags[@]}"}
}
rivals=(--config rivals --data ham10000)
few=(--train-fraction 0.105)

for percent in 20 10 40; do
    study "few-$percent-percent-wrong" "${rivals[@]}" "${few[@]}" --label-noise "0.$percent"
done
study few "${rivals[@]}" "${few[@]}"
study ham10000 "${rivals[@]}"
for percent in 20 10 40; do
    study "$percent-percent-wrong" "${rivals[@]}" --label-noise "0.$percent"
done
study seven-classes "${rivals[@]}" --task multiclass
study melanoma --config rivals --data "$melanoma"
study ham10000-default --data ham10000 --lambda 0.1 0.2
study melanoma-default --data "$melanoma" --lambda 0.2
python "$(dirname "$0")/results_table.py" results/all/*
