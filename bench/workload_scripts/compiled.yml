cargo-build-test:
  needs: [cargo]
  before: rust_project
  run: |
    cargo build
    cargo test
  check: test "$(target/debug/shop)" = 42

cargo-install-clean:
  needs: [cargo]
  before: rust_project; cargo build --target-dir ~/cargo-builds; many ~/cargo-builds/debug/deps 40 rlib
  run: |
    cargo install --debug --path . --target-dir ~/cargo-builds
    ~/.cargo/bin/shop > total
    cargo uninstall shop
    cargo clean --target-dir ~/cargo-builds
  check: grep -x 42 total; gone ~/.cargo/bin/shop ~/cargo-builds

go-build-test:
  needs: [go]
  before: |
    go_project
    printf 'package shop\nimport "testing"\nfunc TestSame(t *testing.T) { if !Same(1, 1) { t.Fail() } }\n' > shop_test.go
  run: |
    go get github.com/google/go-cmp@v0.6.0
    go test -vet=off -gcflags='all=-N -l' ./... > result
  check: grep ^ok result

go-vendor-clean:
  needs: [go]
  before: go_project; go get github.com/google/go-cmp@v0.6.0; go mod vendor
  run: |
    go mod tidy
    go mod vendor
    go clean -cache -modcache
  check: test -s vendor/github.com/google/go-cmp/cmp/compare.go; gone ~/go/pkg/mod

maven-install:
  needs: [mvn]
  before: maven_project; many target/classes 600 txt
  run: mvn -B -q clean install
  check: |
    grep 'Tests run: 1, Failures: 0' target/surefire-reports/ShopTest.txt
    test -s ~/.m2/repository/example/shop/1.0/shop-1.0.jar; gone target/classes/f1.txt

cmake-make:
  needs: [cmake, make, cc]
  before: c_project
  run: |
    cmake -S . -B build
    cmake --build build -j2
    ctest --test-dir build
    cmake --build build --target clean
  check: grep 'Test Passed' build/Testing/Temporary/LastTest.log; gone build/shop

cmake-reinstall:
  needs: [cmake, ninja, cc]
  before: |
    c_project
    cmake -G Ninja -S . -B ../shop-build -DCMAKE_INSTALL_PREFIX=~/.local
    cmake --build ../shop-build --target install
    many include 30 h 'long f@(void);'; touch -d tomorrow include/*
  run: |
    cmake --build ../shop-build --target install
    cmake --build ../shop-build --target clean
  check: ~/.local/bin/shop; grep long ~/.local/include/shop/f30.h; gone ../shop-build/shop

make-clean:
  needs: [make]
  before: |
    many pages 600 html; many pages 3 md
    printf 'all: $(patsubst %%.md,%%.html,$(wildcard pages/*.md))\n%%.html: %%.md\n\tcp $< $@\n' > Makefile
    printf 'clean:\n\trm -f pages/*.html\n' >> Makefile
  run: |
    make clean
    make -j2
  check: holds pages 6
