# Posts a pull request's metrics with a verdict, and fails when accuracy got worse or the change was not run.
# It reads committed results only: it trains nothing, and needs neither PyTorch nor a DVC remote.
name: Review

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    env:
      DVC_NO_ANALYTICS: "1"
      # The folder of params.yaml.
      PROJECT_DIR: .
    outputs:
      written: ${{ steps.compare.outputs.written }}
    steps:
      # HEAD is the pull request merged into its base, so the first parent is the base as it stands.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            **/constraints.txt
            **/stages/code.yaml

      - name: Install everything but PyTorch
        id: install
        env:
          # For a project without src/halftone: a Git URL, or a wheel's URL or path.
          HALFTONE_SOURCE: ${{ vars.HALFTONE_SOURCE }}
        run: |
          cd "$PROJECT_DIR"
          if [ -d src/halftone ]; then
            HALFTONE_SOURCE=.
            if [ -f constraints.txt ]; then export PIP_CONSTRAINT="$PWD/constraints.txt"; fi
          elif [ -z "$HALFTONE_SOURCE" ]; then
            echo "::error::Say where Halftone is installed from: gh variable set HALFTONE_SOURCE --body git+URL@COMMIT"
            exit 1
          fi
          python -m pip install --quiet --no-deps "$HALFTONE_SOURCE"
          python - > "$RUNNER_TEMP/requirements.txt" <<'PYTHON'
          from importlib.metadata import requires
          needs = [need for need in requires("halftone-pipeline") if "extra ==" not in need]
          print(*(need for need in needs if not need.startswith(("torch", "timm"))), sep="\n")
          PYTHON
          python -m pip install --quiet --no-warn-conflicts --requirement "$RUNNER_TEMP/requirements.txt"

      - name: Compare with the base branch
        id: compare
        run: |
          cd "$PROJECT_DIR"
          git tag --force base HEAD^1
          status=0
          {
            : > "$RUNNER_TEMP/errors.txt"
            if [ -n "$(git ls-tree base metrics/runs; git ls-tree HEAD metrics/runs)" ]; then
              halftone review base HEAD --md --fail-on worse --fail-on stale 2> "$RUNNER_TEMP/errors.txt" || status=$?
            elif git diff --quiet base HEAD -- params.yaml dvc.yaml corrections.csv custom data src stages; then
              echo "There are no results to review yet."
            else
              echo "This change has not been run. Run dvc repro, and commit dvc.lock and metrics/."
              status=1
            fi
            printf '\n### dvc metrics diff\n\n'
            dvc metrics diff --md base HEAD 2>> "$RUNNER_TEMP/errors.txt" || true
            # Indented, so that it shows as plain text.
            printf '\n'
            sed 's/^/    /' "$RUNNER_TEMP/errors.txt"
          } > "$RUNNER_TEMP/review.md"
          cat "$RUNNER_TEMP/review.md" >> "$GITHUB_STEP_SUMMARY"
          echo "written=true" >> "$GITHUB_OUTPUT"
          exit "$status"

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && steps.compare.outputs.written }}
        with:
          name: review
          path: ${{ runner.temp }}/review.md
          overwrite: true

  # A job of its own, so that the pull request's code never runs with a token that can write.
  # A fork's token cannot comment; its review is in the run's summary.
  comment:
    needs: review
    if: >-
      !cancelled() && needs.review.outputs.written &&
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: review

      - name: Post or update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        # All workflows comment as the same user, so a mark tells this one's comment from theirs.
        run: |
          export MARK='<!-- halftone-review -->'
          { echo "$MARK"; cat review.md; } > comment.md
          ids=$(gh api --paginate "repos/$GH_REPO/issues/$NUMBER/comments" \
            --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id')
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "repos/$GH_REPO/issues/comments/${ids##*$'\n'}" --field body=@comment.md
          else
            gh api --silent "repos/$GH_REPO/issues/$NUMBER/comments" --field body=@comment.md
          fi
