vars: [stages/code.yaml, data/watched/switch.yaml]

stages:
  # Validates params.yaml. Writes each stage's settings, with a digest of the code that it imports.
  plan:
    cmd: python stages/plan.py
    deps: [custom, stages, "${code}"]
    params:
    - params.yaml:
    outs: [data/plans]

  # No stage unless the data has inputs that DVC cannot see, such as linked folders.
  watch:
    foreach: ${watched}
    do:
      cmd: python stages/watch.py
      always_changed: true
      deps: [data/plans/stages/download.json]
      outs: [data/watched/state.json]

  download:
    cmd: python stages/download.py
    deps: [data/plans/stages/download.json, data/watched, "${dataset}"]
    outs: [data/fetched]

  preprocess:
    cmd: python stages/preprocess.py
    deps: [data/plans/stages/preprocess.json, data/fetched]
    outs:
    - data/prepared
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
    outs: [metrics/audit/findings.json, metrics/audit/suspect_labels.csv, metrics/audit/near_duplicates.csv]

  train:
    foreach: ${variants}
    do:
      cmd: python stages/train.py ${item}
      deps: [data/plans/stages/train.json, "data/plans/${item}.json", "data/features/runs/${item}.json", data/prepared]
      outs: ["models/${item}"]

  evaluate:
    foreach: ${variants}
    do:
      cmd: python stages/evaluate.py ${item}
      deps: [data/plans/stages/evaluate.json, "models/${item}", data/prepared]
      outs: ["data/scores/${item}"]

  # No stages while extra_seeds is empty.
  train_seed: &train_extra
    matrix: &seeds {variant: "${variants}", extra: "${extra_seeds}"}
    vars: [{infix: .seed-}]
    cmd: python stages/train.py ${item.variant}${infix}${item.extra}
    deps:
    - data/plans/stages/train.json
    - data/plans/${item.variant}${infix}${item.extra}.json
    - data/features/runs/${item.variant}${infix}${item.extra}.json
    - data/prepared
    outs: ["models/${item.variant}${infix}${item.extra}"]

  evaluate_seed: &evaluate_extra
    matrix: *seeds
    vars: [{infix: .seed-}]
    cmd: python stages/evaluate.py ${item.variant}${infix}${item.extra}
    deps:
    - data/plans/stages/evaluate.json
    - models/${item.variant}${infix}${item.extra}
    - data/prepared
    outs: ["data/scores/${item.variant}${infix}${item.extra}"]

  # No stages while compare_precisions is empty.
  train_precision:
    <<: *train_extra
    matrix: &precisions {variant: "${variants}", extra: "${compare_precisions}"}
    vars: [{infix: .}]

  evaluate_precision:
    <<: *evaluate_extra
    matrix: *precisions
    vars: [{infix: .}]

  # Does nothing while runtime.profile is false.
  profile:
    cmd: python stages/profile_steps.py
    deps: [data/plans/stages/profile.json, data/prepared]
    outs: [metrics/profile]

  plot:
    cmd: python stages/plot.py
    deps:
    - data/plans/stages/plot.json
    - data/prepared
    - data/scores
    - metrics/audit/findings.json
    - metrics/data.json
    - metrics/profile
    outs:
    - metrics/plots
    - metrics/report.html
    - metrics/report.md: {cache: false}
    - metrics/curves: {cache: false}
    - metrics/charts: {cache: false}
    - metrics/runs: {cache: false}
    - metrics/images.json: {cache: false}
    - metrics/numerics: {cache: false}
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
