vars: [stages/code.yaml, data/watched/switch.yaml]

stages:
  # No stage while all inputs are pinned. Notices what DVC cannot see, such as linked folders or a missing pull.
  watch:
    foreach: ${watched}
    do:
      cmd: python stages/watch.py
      always_changed: true
      outs: [data/watched/state.json]

  # Validates params.yaml. Writes each stage's settings, with a digest of the code that it imports.
  plan:
    cmd: python stages/plan.py
    deps: [data/watched, custom, stages, "${code}"]
    params:
    - params.yaml:
    outs:
    - data/plans
    - metrics/backbones.json: {cache: false, persist: true}
    - metrics/sources.json: {cache: false}

  download:
    cmd: python stages/download.py
    deps: [data/plans/stages/download.json, data/watched, "${dataset}"]
    outs: [data/fetched]

  preprocess:
    cmd: python stages/preprocess.py
    deps: [data/plans/stages/preprocess.json, data/fetched, data/pinned]
    outs:
    - data/prepared
    - metrics/audit/data.json
    - metrics/audit/files.csv
    - metrics/data.json: {cache: false}

  # These two do nothing while no recipe has a fitted head and audit.enabled is false.
  features:
    cmd: python stages/features.py
    deps: [data/plans/stages/features.json, data/prepared]
    outs: [data/features: {persist: true}]

  audit:
    cmd: python stages/audit.py
    deps: [data/plans/stages/audit.json, data/features/audit.json, data/prepared]
    outs:
    - data/leaks.json
    - metrics/audit/findings.json
    - metrics/audit/suspect_labels.csv
    - metrics/audit/near_duplicates.csv

  # Trains the teachers of any students, among the variants or not. It does nothing while there is no student.
  teach:
    cmd: python stages/teach.py
    deps: [data/plans/stages/teach.json, data/features/runs, data/prepared, data/leaks.json]
    outs: [data/teachers]

  # Outputs are single files wherever people keep their own, since DVC deletes all that a declared folder holds.
  train:
    foreach: ${variants}
    do:
      cmd: python stages/train.py ${item}
      deps:
      - data/plans/stages/train.json
      - data/plans/${item}.json
      - data/features/runs/${item}.json
      - data/teachers/runs/${item}.json
      - data/prepared
      - data/leaks.json
      outs:
      - models/${item}/model.json
      - models/${item}/model.safetensors
      - models/${item}/reference.safetensors
      - models/${item}/out_of_fold.safetensors
      - models/${item}/training.json
      - models/${item}/train.log
      - models/${item}/code
      - models/${item}/snapshots

  evaluate:
    foreach: ${variants}
    do:
      cmd: python stages/evaluate.py ${item}
      deps:
      - data/plans/stages/evaluate.json
      - models/${item}/model.json
      - models/${item}/model.safetensors
      - models/${item}/reference.safetensors
      - models/${item}/out_of_fold.safetensors
      - models/${item}/training.json
      - models/${item}/code
      - data/prepared
      - data/leaks.json
      - metrics/audit/near_duplicates.csv
      outs:
      - data/scores/${item}/run.json
      - data/scores/${item}/predictions.csv
      - data/scores/${item}/numerics.json
      - data/scores/${item}/heat-maps

  # No stages while extra_seeds is empty.
  train_seed: &train_extra
    matrix: &seeds {variant: "${variants}", extra: "${extra_seeds}"}
    vars: [{infix: .seed-}]
    cmd: python stages/train.py ${item.variant}${infix}${item.extra}
    deps:
    - data/plans/stages/train.json
    - data/plans/${item.variant}${infix}${item.extra}.json
    - data/features/runs/${item.variant}${infix}${item.extra}.json
    - data/teachers/runs/${item.variant}${infix}${item.extra}.json
    - data/prepared
    - data/leaks.json
    outs:
    - models/${item.variant}${infix}${item.extra}/model.json
    - models/${item.variant}${infix}${item.extra}/model.safetensors
    - models/${item.variant}${infix}${item.extra}/reference.safetensors
    - models/${item.variant}${infix}${item.extra}/out_of_fold.safetensors
    - models/${item.variant}${infix}${item.extra}/training.json
    - models/${item.variant}${infix}${item.extra}/train.log
    - models/${item.variant}${infix}${item.extra}/code
    - models/${item.variant}${infix}${item.extra}/snapshots

  evaluate_seed: &evaluate_extra
    matrix: *seeds
    vars: [{infix: .seed-}]
    cmd: python stages/evaluate.py ${item.variant}${infix}${item.extra}
    deps:
    - data/plans/stages/evaluate.json
    - models/${item.variant}${infix}${item.extra}/model.json
    - models/${item.variant}${infix}${item.extra}/model.safetensors
    - models/${item.variant}${infix}${item.extra}/reference.safetensors
    - models/${item.variant}${infix}${item.extra}/out_of_fold.safetensors
    - models/${item.variant}${infix}${item.extra}/training.json
    - models/${item.variant}${infix}${item.extra}/code
    - data/prepared
    - data/leaks.json
    - metrics/audit/near_duplicates.csv
    outs:
    - data/scores/${item.variant}${infix}${item.extra}/run.json
    - data/scores/${item.variant}${infix}${item.extra}/predictions.csv
    - data/scores/${item.variant}${infix}${item.extra}/numerics.json
    - data/scores/${item.variant}${infix}${item.extra}/heat-maps

  # No stages while compare_precisions is empty.
  train_precision:
    <<: *train_extra
    matrix: &precisions {variant: "${variants}", extra: "${compare_precisions}"}
    vars: [{infix: .}]

  evaluate_precision:
    <<: *evaluate_extra
    matrix: *precisions
    vars: [{infix: .}]

  # Does nothing while runtime.profile is false. It lists its traces in metrics/profile.dvc.
  profile:
    cmd: python stages/profile_steps.py
    deps: [data/plans/stages/profile.json, data/prepared]
    outs: [metrics/profile/steps.json: {persist: true}]

  # It lists its other plots in metrics/plots.dvc, and removes only its own files from the folders that persist.
  plot:
    cmd: python stages/plot.py
    deps:
    - data/plans/stages/plot.json
    - data/prepared
    - data/leaks.json
    - data/scores
    - metrics/audit/data.json
    - metrics/audit/findings.json
    - metrics/data.json
    - metrics/profile/steps.json
    - metrics/sources.json
    outs:
    - metrics/plots/accuracy-speed.png
    - metrics/plots/calibration.png
    - metrics/plots/curves.png
    - metrics/plots/predictions.png
    - metrics/report.html
    - metrics/report.md: {cache: false}
    - metrics/curves: {cache: false, persist: true}
    - metrics/charts: {cache: false, persist: true}
    - metrics/runs: {cache: false, persist: true}
    - metrics/images.json: {cache: false}
    - metrics/numerics: {cache: false, persist: true}
    metrics:
    - metrics/summary.json: {cache: false}

# metrics/live holds something only from the start of a training until `plot` has run.
metrics:
- metrics/live/scores

plots:
- metrics/curves:
    x: epoch
    y: val_top1
    y_label: validation top-1
- metrics/charts/loss:
    x: epoch
    y: [train_loss, val_loss]
    y_label: loss
- metrics/charts/confusion:
    template: stages/confusion.vega.json
    x: predicted
    y: actual
- metrics/live/curves:
    x: step
    x_label: epoch
