# DVC does not follow imports: each stage lists the code that it runs.
stages:
  # Validates params.yaml and writes what each run depends on, so that only changed runs retrain.
  plan:
    cmd: python stages/plan.py
    deps:
    - custom
    - stages/_bootstrap.py
    - stages/plan.py
    - src/halftone/core
    - src/halftone/formats
    - src/halftone/ingest
    - src/halftone/networks
    - src/halftone/pipeline/plan.py
    - src/halftone/recipes
    - src/halftone/review/settings.py
    - src/halftone/runtime
    params:
    - dataset
    - variants
    - precision
    - preset
    - epochs
    - batch_size
    - width
    - limit
    - seed
    - extra_seeds
    - compare_precisions
    - data
    - recipes
    - review
    - runtime.device
    - runtime.workers
    - runtime.launcher
    - runtime.compile
    - runtime.deterministic
    - runtime.snapshot_every
    - runtime.snapshot_keep
    outs:
    - data/plans

  download:
    cmd: python stages/download.py
    deps:
    - ${dataset}
    - data/plans/data.source.checked.json
    - stages/_bootstrap.py
    - stages/download.py
    - src/halftone/core
    - src/halftone/formats/data_report.py
    - src/halftone/formats/images.py
    - src/halftone/formats/packed.py
    - src/halftone/formats/versioned.py
    - src/halftone/ingest
    params:
    - dataset
    outs:
    - data/raw

  preprocess:
    cmd: python stages/preprocess.py
    deps:
    - data/raw
    - stages/_bootstrap.py
    - stages/preprocess.py
    - src/halftone/core
    - src/halftone/formats/data_report.py
    - src/halftone/formats/images.py
    - src/halftone/formats/packed.py
    - src/halftone/formats/versioned.py
    - src/halftone/ingest
    params:
    - dataset
    - limit
    - data
    outs:
    - data/prepared
    - metrics/data.json:
        cache: false

  train:
    foreach: ${variants}
    do:
      cmd: python stages/train.py ${item}
      deps:
      - data/plans/${item}.json
      - data/prepared
      - stages/_bootstrap.py
      - stages/train.py
      - src/halftone/core
      - src/halftone/formats/model_card.py
      - src/halftone/formats/packed.py
      - src/halftone/formats/training_record.py
      - src/halftone/formats/versioned.py
      - src/halftone/launching
      - src/halftone/loading
      - src/halftone/networks/build.py
      - src/halftone/networks/layers.py
      - src/halftone/networks/pooling.py
      - src/halftone/networks/whitening.py
      - src/halftone/recipes
      - src/halftone/runtime
      - src/halftone/tasks
      - src/halftone/training
      params: &training_runtime
      - runtime.device
      - runtime.workers
      - runtime.launcher
      - runtime.compile
      - runtime.deterministic
      - runtime.snapshot_every
      - runtime.snapshot_keep
      outs:
      - models/${item}

  evaluate:
    foreach: ${variants}
    do:
      cmd: python stages/evaluate.py ${item}
      deps:
      - models/${item}
      - data/prepared
      - stages/_bootstrap.py
      - stages/evaluate.py
      - src/halftone/core
      - src/halftone/diagnostics
      - src/halftone/formats
      - src/halftone/inference/model.py
      - src/halftone/inference/split_logits.py
      - src/halftone/loading
      - src/halftone/networks/build.py
      - src/halftone/networks/layers.py
      - src/halftone/networks/pooling.py
      - src/halftone/networks/whitening.py
      - src/halftone/pipeline/evaluate.py
      - src/halftone/recipes
      - src/halftone/runtime
      - src/halftone/scoring/scores.py
      - src/halftone/tasks
      - src/halftone/training/loss_scale.py
      outs:
      - data/scores/${item}

  # No stages while extra_seeds is empty.
  train_seed:
    matrix:
      variant: ${variants}
      seed: ${extra_seeds}
    cmd: python stages/train.py ${item.variant}.seed-${item.seed}
    deps:
    - data/plans/${item.variant}.seed-${item.seed}.json
    - data/prepared
    - stages/_bootstrap.py
    - stages/train.py
    - src/halftone/core
    - src/halftone/formats/model_card.py
    - src/halftone/formats/packed.py
    - src/halftone/formats/training_record.py
    - src/halftone/formats/versioned.py
    - src/halftone/launching
    - src/halftone/loading
    - src/halftone/networks/build.py
    - src/halftone/networks/layers.py
    - src/halftone/networks/pooling.py
    - src/halftone/networks/whitening.py
    - src/halftone/recipes
    - src/halftone/runtime
    - src/halftone/tasks
    - src/halftone/training
    params: *training_runtime
    outs:
    - models/${item.variant}.seed-${item.seed}

  evaluate_seed:
    matrix:
      variant: ${variants}
      seed: ${extra_seeds}
    cmd: python stages/evaluate.py ${item.variant}.seed-${item.seed}
    deps:
    - models/${item.variant}.seed-${item.seed}
    - data/prepared
    - stages/_bootstrap.py
    - stages/evaluate.py
    - src/halftone/core
    - src/halftone/diagnostics
    - src/halftone/formats
    - src/halftone/inference/model.py
    - src/halftone/inference/split_logits.py
    - src/halftone/loading
    - src/halftone/networks/build.py
    - src/halftone/networks/layers.py
    - src/halftone/networks/pooling.py
    - src/halftone/networks/whitening.py
    - src/halftone/pipeline/evaluate.py
    - src/halftone/recipes
    - src/halftone/runtime
    - src/halftone/scoring/scores.py
    - src/halftone/tasks
    - src/halftone/training/loss_scale.py
    outs:
    - data/scores/${item.variant}.seed-${item.seed}

  # No stages while compare_precisions is empty.
  train_precision:
    matrix:
      variant: ${variants}
      precision: ${compare_precisions}
    cmd: python stages/train.py ${item.variant}.${item.precision}
    deps:
    - data/plans/${item.variant}.${item.precision}.json
    - data/prepared
    - stages/_bootstrap.py
    - stages/train.py
    - src/halftone/core
    - src/halftone/formats/model_card.py
    - src/halftone/formats/packed.py
    - src/halftone/formats/training_record.py
    - src/halftone/formats/versioned.py
    - src/halftone/launching
    - src/halftone/loading
    - src/halftone/networks/build.py
    - src/halftone/networks/layers.py
    - src/halftone/networks/pooling.py
    - src/halftone/networks/whitening.py
    - src/halftone/recipes
    - src/halftone/runtime
    - src/halftone/tasks
    - src/halftone/training
    params: *training_runtime
    outs:
    - models/${item.variant}.${item.precision}

  evaluate_precision:
    matrix:
      variant: ${variants}
      precision: ${compare_precisions}
    cmd: python stages/evaluate.py ${item.variant}.${item.precision}
    deps:
    - models/${item.variant}.${item.precision}
    - data/prepared
    - stages/_bootstrap.py
    - stages/evaluate.py
    - src/halftone/core
    - src/halftone/diagnostics
    - src/halftone/formats
    - src/halftone/inference/model.py
    - src/halftone/inference/split_logits.py
    - src/halftone/loading
    - src/halftone/networks/build.py
    - src/halftone/networks/layers.py
    - src/halftone/networks/pooling.py
    - src/halftone/networks/whitening.py
    - src/halftone/pipeline/evaluate.py
    - src/halftone/recipes
    - src/halftone/runtime
    - src/halftone/scoring/scores.py
    - src/halftone/tasks
    - src/halftone/training/loss_scale.py
    outs:
    - data/scores/${item.variant}.${item.precision}

  # Does nothing while runtime.profile is false.
  profile:
    cmd: python stages/profile_steps.py
    deps:
    - data/plans
    - data/prepared
    - stages/_bootstrap.py
    - stages/profile_steps.py
    - src/halftone/core
    - src/halftone/diagnostics/profile.py
    - src/halftone/formats
    - src/halftone/loading
    - src/halftone/networks
    - src/halftone/pipeline/profile.py
    - src/halftone/recipes
    - src/halftone/runtime
    - src/halftone/tasks
    - src/halftone/training
    params:
    - runtime.profile
    - runtime.profile_operators
    - runtime.device
    - runtime.compile
    outs:
    - metrics/profile

  plot:
    cmd: python stages/plot.py
    deps:
    - data/prepared
    - data/scores
    - metrics/data.json
    - metrics/profile
    - stages/_bootstrap.py
    - stages/plot.py
    - src/halftone/core
    - src/halftone/formats
    - src/halftone/plotting
    - src/halftone/recipes/selection.py
    - src/halftone/scoring
    params:
    - variants
    - extra_seeds
    - compare_precisions
    outs:
    - metrics/plots
    - metrics/report.html
    - metrics/report.md:
        cache: false
    - metrics/curves:
        cache: false
    - metrics/runs:
        cache: false
    - metrics/numerics:
        cache: false
    metrics:
    - metrics/summary.json:
        cache: false

plots:
- metrics/curves:
    x: epoch
    y: val_top1
    y_label: validation top-1
