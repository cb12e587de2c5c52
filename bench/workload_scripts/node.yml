npm-install-test-pack:
  needs: [npm]
  before: node_project; many dist 600 js
  run: |
    npm install
    npm test
    npm run build
    npm pack
  check: tar tf shop-1.0.0.tgz | grep package/dist/index.js; holds dist 1

npm-ci-clean:
  needs: [npm]
  before: node_project; npm install; many node_modules/stale 600 js
  run: |
    npm ci --ignore-scripts
    npm cache clean --force
  check: node test.js; gone node_modules/stale ~/.npm/_cacache

npm-global:
  needs: [npm]
  before: npm install -g --prefix ~/.local semver@7.5.4
  run: |
    npm install -g --ignore-scripts --prefix ~/.local semver@7.6.3
    ~/.local/bin/semver -i 1.0.0 > version
    npm uninstall -g --prefix ~/.local semver
  check: grep -x 1.0.1 version; gone ~/.local/lib/node_modules/semver

pnpm-install-test:
  needs: [pnpm]
  before: node_project
  run: |
    set -a && . ./.env && pnpm install
    pnpm test
  check: node test.js; test -s pnpm-lock.yaml

pnpm-prune:
  needs: [pnpm]
  before: node_project; pnpm add semver@7.6.3
  run: |
    pnpm remove semver
    pnpm store prune
  check: node test.js; gone node_modules/semver
