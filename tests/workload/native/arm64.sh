# Builds the programs of tests/suite/arm64.rs in the current folder. $1 is the folder of their sources.
sources=$1
cc=aarch64-linux-gnu-gcc
echo 'int imported(int x) { return x + 1; }' | $cc -O2 -shared -fPIC -xc - -o libimported.so
build() {
    out=$1; shift
    $cc -O2 -g -DMICROSECONDS=400000 "$sources/frames.c" "$sources/other.c" -o "$out" \
        -L. -limported -Wl,-rpath,"$PWD" "$@"
}
no_tables='-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables'
build pointers
build no-pointers -fomit-frame-pointer
build no-tables $no_tables
build signed -mbranch-protection=pac-ret+leaf+bti -fomit-frame-pointer
build fixed -fno-pie -no-pie -mbranch-protection=standard
build signed-b -mbranch-protection=pac-ret+b-key
build signed-no-tables -mbranch-protection=standard $no_tables

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$sources"/switches.* "$work"
printf 'module switches\ngo 1.19\n' >"$work/go.mod"
out=$PWD/switches
cd "$work"
GOCACHE=${out%/*/*}/go-cache GOFLAGS= GOARCH=arm64 CGO_ENABLED=1 CC=$cc /usr/lib/go-1.19/bin/go build -o "$out"
