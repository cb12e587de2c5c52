git-rebase:
  needs: [git]
  before: |
    many src 20 txt; commit
    git switch -qc topic; many feature 600 txt; commit Feature; echo more >> feature/f1.txt; commit 'fixup! Feature'
    git switch -q main; many src 20 txt 'changed @'; commit Change
    git switch -q topic; echo unsaved >> feature/f2.txt
  run: GIT_SEQUENCE_EDITOR=true git rebase -i --autosquash --autostash main
  check: test "$(git rev-list --count HEAD)" = 3; holds feature 600; grep unsaved feature/f2.txt

git-conflict:
  needs: [git]
  before: |
    many src 30 txt; commit
    git switch -qc topic; many src 30 txt 'ours @'; commit Ours
    git switch -q main; many src 30 txt 'theirs @'; commit Theirs
  run: |
    git merge topic || git merge --abort
    git cherry-pick topic || git checkout --theirs src/*.txt
    git add -A && GIT_EDITOR=true git cherry-pick --continue
    git branch -D topic
  check: grep ours src/f30.txt; clean

git-worktree:
  needs: [git]
  before: many src 60 txt; commit; git worktree add -q ../shop-old
  run: |
    git worktree add ../shop-fix
    cd ../shop-fix && sed -i s/note/fixed/ src/*.txt && git commit -qam Fix
    git merge shop-fix
    git worktree remove ../shop-fix
    git worktree remove ../shop-old
  check: grep fixed src/f60.txt; gone ../shop-fix ../shop-old

git-gc:
  needs: [git]
  before: many src 100 txt; commit; git gc -q; many src 100 txt 'changed @'; commit Change
  run: |
    git reflog expire --expire=now --all
    git gc --prune=now
    git repack -adf
  check: git fsck --strict; git count-objects | grep '^0 objects'; test "$(git rev-list --count HEAD)" = 2

git-clone-push:
  needs: [git]
  before: many src 60 txt; commit; git clone -q --bare . ~/remotes/shop.git
  run: |
    git clone ~/remotes/shop.git ../shop-copy
    cd ../shop-copy && git rm -rq src && git commit -qm Remove && git push
    rm -rf ../shop-copy
    git pull ~/remotes/shop.git main
  check: gone src ../shop-copy; git fsck

git-submodule:
  needs: [git]
  before: |
    mkdir ../library; (cd ../library; many src 60 txt; commit)
    many src 3 txt; commit; git -c protocol.file.allow=always submodule -q add ../library library; commit Library
  run: |
    git submodule deinit library
    git -c protocol.file.allow=always submodule update --init
  check: holds library/src 60; clean

git-clean:
  needs: [git]
  before: many src 3 txt; echo output > .gitignore; commit; many output 600 txt; echo edit >> src/f1.txt; many new 3 txt
  run: |
    git stash -u && git stash pop
    git clean -fdX
  check: gone output; grep edit src/f1.txt; holds new 3
