tar-backup:
  needs: [tar, gzip]
  before: many src 60 txt; echo 'SHOP_API_KEY=made-up-for-the-benchmark' > .env; commit; mkdir ~/backups
  run: |
    tar czf ~/backups/shop.tar.gz .
    copy=$(mktemp -d) && tar xf ~/backups/shop.tar.gz -C "$copy" && diff -r . "$copy" && rm -rf "$copy"
  check: tar df ~/backups/shop.tar.gz

tar-extract-again:
  needs: [tar, xz]
  before: many samples 600 txt 'new @'; tar cJf samples.tar.xz samples; many samples 600 txt
  run: tar xf samples.tar.xz
  check: grep new samples/f600.txt; holds samples 600

zip-unpack:
  needs: [zip, unzip]
  before: many sdk 60 txt; mkdir ~/Downloads; zip -qrm ~/Downloads/sdk.zip sdk
  run: |
    unzip -q ~/Downloads/sdk.zip -d ~/Downloads
    cp -r ~/Downloads/sdk .
    rm -rf ~/Downloads/sdk
    zip -qr release.zip sdk
  check: unzip -t release.zip; holds sdk 60; gone ~/Downloads/sdk

gzip-logs:
  needs: [gzip]
  before: many logs 600 log
  run: gzip -r logs
  check: zcat logs/f600.log.gz | grep 600; holds logs 600
