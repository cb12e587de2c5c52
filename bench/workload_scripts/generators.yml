ruff-format:
  needs: [ruff]
  before: many src 600 py 'import os\nx=@'
  run: |
    ruff check --select F401 --fix src
    ruff format src
    ruff clean
  check: test "$(cat src/f600.py)" = 'x = 600'

gofmt:
  needs: [gofmt]
  before: many shop 600 go 'package shop\nvar X@=@'
  run: gofmt -w .
  check: grep -x 'var X600 = 600' shop/f600.go; holds shop 600

rustfmt:
  needs: [cargo, rustfmt]
  before: rust_project
  run: cargo fmt
  check: grep -x 'fn main() {' src/main.rs

prettier:
  needs: [npm]
  before: node_project; many src 30 js 'let x=@'; npm install prettier@3.3.3
  run: npx prettier --write src
  check: grep -x 'let x = 30;' src/f30.js

sed-rename:
  needs: [sed]
  before: many src 600 py 'old_name = @'
  run: grep -rl old_name src | xargs sed -i s/old_name/new_name/
  check: grep new_name src/f600.py; holds src 600

regenerate-client:
  needs: [python3]
  before: |
    many src/client/generated 600 py '# Generated. Do not edit.'
    cat > generate.py << END
    import pathlib, shutil
    shutil.rmtree(folder := pathlib.Path("src/client/generated"))
    folder.mkdir()
    for number in range(600):
        (folder / f"model{number}.py").write_text(f"NUMBER = {number}")
    END
  run: python3 generate.py
  check: holds src/client/generated 600; gone src/client/generated/f1.py

javadoc:
  needs: [javadoc]
  before: many src 30 java '/** A class. */ class C@ {}'; many docs/api 30 html
  run: rm -rf docs/api && javadoc -J-XX:TieredStopAtLevel=1 -quiet -package -d docs/api src/*.java
  check: test -s docs/api/C30.html; gone docs/api/f1.html
