name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target:
          - lint
          - test
          - test-optional
          - test-faults
          - test-rabbitmq
          - test-sidekiq
          - test-newer-servers
          - test-old-celery
          - test-deploy
          - test-browser
          - test-install
          - test-slow
          - test-released
          - test-cluster
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0} # test-released installs earlier commits.
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2
      - if: matrix.target == 'test-cluster'
        uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - if: matrix.target == 'test-cluster'
        run: |
          docker build -t headroom:test .
          docker build -t sidekiq:test - <tests/cluster/sidekiq.Dockerfile
          docker tag headroom:test localhost/headroom:test
          docker build -t odd:test - <tests/cluster/odd.Dockerfile
          kind load docker-image headroom:test sidekiq:test odd:test
      - run: make ${{ matrix.target }}
        env: {HEADROOM_TEST_IMAGE: "headroom:test", HEADROOM_TEST_SIDEKIQ_IMAGE: "sidekiq:test", HEADROOM_TEST_ODD_IMAGE: "odd:test"}
