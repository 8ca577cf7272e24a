# A tag such as v0.1.0 publishes the image and the chart.
# Needs the variables REGISTRY and REGISTRY_NAMESPACE, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      PLACE: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_NAMESPACE }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" pyproject.toml
          grep -qx "version: $version" deploy/chart/Chart.yaml
          grep -qx "appVersion: $version" deploy/chart/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          tags: ${{ env.PLACE }}/headroom:${{ env.VERSION }}
      - uses: azure/setup-helm@v4
      - name: Publish the chart
        env:
          GH_TOKEN: ${{ github.token }}
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          sh scripts/package-chart.sh "$PLACE/headroom:$VERSION@$DIGEST"
          helm push "headroom-$VERSION.tgz" "oci://$PLACE/charts"
          gh release create "$GITHUB_REF_NAME" --generate-notes "headroom-$VERSION.tgz"
