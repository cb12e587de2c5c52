# For `before` and `check`, which run outside haltline.
set -euo pipefail

# many FOLDER COUNT ENDING [TEXT]: numbered files, with each number in place of the @ in TEXT.
many() {
  local text=${4:-note @}
  mkdir -p "$1"
  for ((n = 1; n <= $2; n++)); do printf '%b\n' "${text//@/$n}" > "$1/f$n.$3"; done
}

commit() {
  git init -q -b main 2> /dev/null
  git add -A
  git commit -qm "${1:-Start}"
}

holds() { test "$(find "$1" -type f | wc -l)" = "$2"; }

gone() { for path; do test ! -e "$path"; done; }

clean() { test -z "$(git status --porcelain)"; }

python_project() {
  mkdir -p src/shop tests
  printf 'import six\nTOTAL = six.text_type(42)\n' > src/shop/__init__.py
  printf 'import shop\ndef test_total():\n    assert shop.TOTAL == "42"\n' > tests/test_total.py
  cat > pyproject.toml << END
[project]
name = "shop"
version = "1.0"
dependencies = ["six"]
[build-system]
requires = ["flit_core>=3,<4"]
build-backend = "flit_core.buildapi"
END
  sed -i '/^version/a description = "A shop"' pyproject.toml
}

node_project() {
  echo 'module.exports = require("is-number")(42)' > index.js
  echo 'require("node:assert")(require("./index.js"))' > test.js
  echo 'SHOP_API_KEY=made-up-for-the-benchmark' > .env
  cat > package.json << END
{"name": "shop", "version": "1.0.0", "files": ["dist"], "dependencies": {"is-number": "7.0.0", "ms": "2.1.3"},
 "scripts": {"test": "node test.js", "build": "rm -rf dist && mkdir dist && cp index.js dist"}}
END
}

rust_project() {
  mkdir -p src
  printf '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nitoa = "1"\n' > Cargo.toml
  echo 'fn main(){println!("{}",itoa::Buffer::new().format(42));} #[test] fn runs(){main()}' > src/main.rs
}

go_project() {
  printf 'module example.com/shop\n\ngo 1.21\n' > go.mod
  printf 'package shop\nimport "github.com/google/go-cmp/cmp"\nvar Same = cmp.Equal\n' > shop.go
}

maven_project() {
  mkdir -p src/{main,test}/java
  echo 'public class Shop { static int total() { return 42; } }' > src/main/java/Shop.java
  echo 'public class ShopTest { public void testTotal() { assert Shop.total() == 42; } }' > src/test/java/ShopTest.java
  cat > pom.xml << END
<project>
  <modelVersion>4.0.0</modelVersion><groupId>example</groupId><artifactId>shop</artifactId><version>1.0</version>
  <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
</project>
END
}

c_project() {
  many include 30 h 'int f@(void);'
  echo 'int main(void) { return 0; }' > main.c
  cat > CMakeLists.txt << 'END'
cmake_minimum_required(VERSION 3.16)
project(shop C)
add_executable(shop main.c)
enable_testing()
add_test(NAME runs COMMAND shop)
install(TARGETS shop)
install(DIRECTORY include/ DESTINATION include/shop)
END
}
