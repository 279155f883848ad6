"""Launch scripts. What they mean is asked of bash, which runs them with a stand-in for vllm."""

import random
import shlex

import pytest

from specctl.importers import import_recipe
from specctl.importers.launch import Place
from specctl.importers.shell import read_script
from tests.sharing.helpers import IMAGE, load, through_shell

NGRAM = """--speculative-config '{"method": "ngram", "num_speculative_tokens": 3}'"""
SCRIPTS = {
    "if": 'D=no; A=(-tp 4); if [ "$D" = yes ]; then A=(-dp 4); fi; vllm serve m "${A[@]}"',
    "elif": "N=2\nif ((N > 4)); then A=a\nelif [[ $N -eq 2 && ! -z $N ]]; then A=b\nelse A=c; fi\n"
    "vllm serve $A",
    "and": 'D=0; A=(); [ "$D" = 1 ] && A+=(--a) || A+=(--b); vllm serve m "${A[@]}"',
    "pipe before and": "true | true | true || :; : | : | :\nA=$(echo a | cat); vllm serve $A",
    "negated group": "A=1; if ! { false; }; then A=2; fi; time vllm serve $A",
    "case": "M='a b'; case $M in x|y) A=1;; ?*' '?*) A=2;& z) A+=3;; *) A=4;; esac; vllm serve $A",
    "quoted pattern": 'A=1; [[ ab == "a*" ]] && A=2; [[ ab == a* ]] && A+=3; vllm serve $A',
    "expression": "A=1; [[ 12 =~ ^[0-9]+$ ]] && A=2; vllm serve $A",
    "unquoted test": "A=1; [ $X != 1 ] 2>/dev/null && A=2; [ -n $X ] && A+=3; vllm serve $A",
    "switch": "ON=true; OFF=false; if $ON; then A=1; fi; $OFF && A=2; vllm serve $A",
    "functions": 'add() { local f=$1; shift; A+=("--$f" "$@"); }; f=m; add a 1; add b\n'
    'function go\n{\n  vllm serve $f "${A[@]}"\n}\nunused() { vllm serve other; }; go',
    "return": "on() { [[ ${1,,} == yes ]] || return 1; }; on YES && A=1; on no && A=2\n"
    "vllm serve $A",
    "options": "set -- --n 3 -v x; while [[ $# -gt 0 ]]; do case $1 in --n) N=$2; shift 2;; "
    '-v) shift; continue;; *) break;; esac; done; vllm serve $N "$@" $#',
    "getopts": "N=1; while getopts n: o; do N=$OPTARG; done; vllm serve $N",
    "for": 'for f in a "b c"; do A+=("--$f"); done; vllm serve m "${A[@]}" "${#A[@]}" "${A[1]}"',
    "counter": "i=0; until ((i >= 3)); do ((i++)); A+=$i; done; vllm serve $A $((i * 7 / -2 % 3))",
    "table": "declare -A M=([a]=x [b]=y); M[c]=z; K=b; vllm serve ${M[$K]} ${M[c]} ${M[d]:-w}",
    "integer": "declare -i N; N=2+1; N+=4; vllm serve $N",
    "json default": """S=${S:-'{"a": 1}'}; T="${T:-{\\"a\\": {\\}\\}}"; vllm serve m "$S" "$T\"""",
    "alternatives": 'R="a b"; : "${N:=3}"; vllm serve m ${R:+--r "$R"} ${Q:+--q} $N ${R:?} ${E-}',
    "empty array": 'A=(); vllm serve m ${A[@]+"${A[@]}"} "${A[@]}" "$@" x',
    "edits": "P=a/b/c.d; vllm serve ${P##*/} ${P%.*} ${P#*/} ${P%%/*} ${P//\\//_} ${P:2:3} ${P^^}",
    "hash in a word": "A=x; vllm serve a#b {a}#b $A#b \"a\"#b 'a'#b \\#c ${#A} # comment",
    "document": 'N=3; S=$(cat <<EOF\n{"n": $N, "a": "it\'s)"}\nEOF\n); vllm serve m "$S"',
    "read": 'X="--a 1"; read -r -a A <<< "$X"; vllm serve m "${A[@]}"',
    "printf": """printf -v S '{"n": %d}' 3; vllm serve "$S" "$(printf '%s,' a b)" $'a\\tb'""",
    "eval": """C="vllm serve m"; C+=" -sc '{\\"a\\": 1}'"; eval "$C\"""",
    "sh -c": """export A=1; B=2; sh -ec 'vllm serve "$0" $A ${B:-3} "$@"' m --x""",
    "exports": "export A=1 B=2 C; unset A; C=3; D=4; set -a; E=5; set +a; F=6; declare -x G=7\n"
    "(export H=8); I=9 true; env -u B J=10 vllm serve m",
    "strict separators": "IFS=$'\\n\\t'; A='a b'; vllm serve $A",
    "redirections": "vllm serve a 2>/dev/null b <<<x c",
    "comment in backticks": "vllm serve m `# why` \\\n --a",
    "written script": "N=3; cat > j.sh <<EOF\nvllm serve m -n $N \\$1\nEOF\nbash j.sh x",
}


def assert_agrees(script, desk):
    (launch,) = read_script(script, ["bash"], {}, Place(desk)).launches
    assert (["serve", *launch.arguments], launch.env) == through_shell(script, "bash"), script


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_is_read_as_bash_runs_it(name, desk):
    assert_agrees(SCRIPTS[name], desk)


def made_up(draw, depth=0):
    """A few statements that build a command in the ways that launch scripts do."""
    name, other = draw.choices("ABC", k=2)
    value = draw.choice(
        ["1", "2", "''", "'a b'", f"${other}", f'"${{{other}:-d e}}"', f"x${other}"]
    )
    test = draw.choice(
        [
            *(f'[ "${name}" = 1 ]', f'[[ ${name} != "${other}" ]]', f'[ -z "${{{name}:-}}" ]'),
            *(f'! test -n "${name}"', f"[[ ${name} == x* || -z ${other} ]]", "true", "false"),
        ]
    )
    simple = [f"{name}={value}", f"export {name}={value}", f"{name}+=z", f"unset {name}; {name}="]
    simple += [f"L+=(--{name} {value})", f'L+=(${{{name}:+--on "${name}"}})', f"L=({value})"]
    if depth > 2:
        return draw.choice(simple)
    one, two = made_up(draw, depth + 1), made_up(draw, depth + 1)
    return draw.choice(
        [
            f"{one}\n{two}; {draw.choice(simple)}",
            f"if {test}; then {one}; else {two}; fi",
            f"{test} && {{ {one}; }} || {{ {two}; }}",
            f'case "${name}" in 1|"") {one};; x*) {two};; esac',
            f"for {name} in 1 2; do {one}; {test} && break; {two}; done",
            f"f{depth}() {{ local {name}={value}; {one}; {test} && return 0; {two}; }}; f{depth}",
            f"( {one} ); {two}",
        ]
    )


def test_made_up_scripts_are_read_as_bash_runs_them(desk):
    draw = random.Random(0)
    for _ in range(60):
        body = "\n".join(made_up(draw) for _ in range(2))
        assert_agrees(f'A=1 B= C=x; L=()\n{body}\nvllm serve m "$A" $B "${{L[@]}}" $C', desk)


@pytest.fixture
def imported(cli, desk):
    def run(script, *before, after=()):
        (desk / "run.sh").write_text(script)
        done = cli("import", *before, "run.sh", *after)
        return (load(done.out) if done.status == 0 else done.status), done.err

    return run


def test_inputs_are_given_as_to_the_script_and_defaults_are_named(imported):
    script = (
        f'A=(); [ "$FAST" = 1 ] && A=({NGRAM})\nvllm serve "${{1:-a/b}}" -tp ${{TP:-2}} "${{A[@]}}"'
    )
    recipe, said = imported(script)
    assert (recipe["model"], recipe["method"]) == ("a/b", "none")
    assert "read without arguments, $FAST, $TP" in said
    assert "The speculation on line 1 does not reach this server" in said
    recipe, said = imported(script, "FAST=1", "TP=4", after=["a/c"])
    assert (recipe["model"], recipe["n"], recipe["serve"]) == (
        "a/c",
        3,
        {"tensor_parallel_size": 4},
    )
    assert not said


def test_what_depends_on_the_machine_is_named_and_can_be_settled(imported):
    script = (
        "A=(--seed 1); TP=1\nif nvidia-smi; then A+=(--api-key hunter2 --enforce-eager); TP=2; fi\n"
    )
    script += 'vllm serve a/b "${A[@]}" -tp $TP'
    recipe, said = imported(script)
    assert recipe["serve"] == {"seed": 1}
    assert "$A (it depends on the condition on line 2, with --api-key --enforce-eager)" in said
    assert (
        "--tensor-parallel-size, because the value of $TP (it depends" in said
        and "hunter2" not in said
    )
    assert imported(script, "TP=2")[0]["serve"]["tensor_parallel_size"] == 2


def test_speculation_in_doubt_is_refused(imported):
    status, said = imported(f'[ -d /draft ] && S=({NGRAM})\nvllm serve a/b "${{S[@]}}"')
    assert status == 2 and "The server may speculate, but $S" in said and "line 1" in said


def test_a_script_is_read_past_its_checks(imported):
    recipe, said = imported(
        'T=${HF_TOKEN:-}\n[ -n "$T" ] || exit 1\ncommand -v vllm || { echo no; exit 1; }\n'
        'case $1 in start) vllm serve a/b -tp ${TP:-2};; *) echo "vllm serve x"; exit 2;; esac'
    )
    assert recipe["serve"] == {"tensor_parallel_size": 2}
    assert "No server starts without arguments, $HF_TOKEN" in said


def test_of_several_servers_the_one_that_speculates_is_taken(imported):
    script = f"docker run -d redis --port 1\nvllm serve a/b &\nvllm serve a/c {NGRAM}"
    recipe, said = imported(script)
    assert recipe["model"] == "a/c"
    assert "(1: line 2, a/b; 2: line 3, a/c, speculates)." in said and "for number 2." in said


def test_files_beside_it_are_read_but_no_others(imported, desk):
    (desk / "env.sh").write_text("export VLLM_A=1; N=4")
    (desk.parent / "outside.sh").write_text("export VLLM_B=1")
    (desk / "inner.sh").write_text('vllm serve a/b --config c.yaml "$@"')
    recipe, said = imported(
        'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"; [ -f "$D/env.sh" ] && . "$D/env.sh"\n'
        'source ../outside.sh\ncat <<EOF | tee c.yaml\nseed: $N\nEOF\n"$D/inner.sh" -tp $N'
    )
    assert recipe["env"] == {"VLLM_A": "1"}
    assert recipe["serve"] == {"seed": 4, "tensor_parallel_size": 4}
    assert "cannot read ../outside.sh on line 2" in said


def test_a_container_or_variable_that_is_not_the_servers_is_left_out(imported):
    recipe, said = imported(
        f"export VLLM_A=1\ndocker run hello-world\ndocker run -d --name v {IMAGE} sleep 1d\n"
        "docker run -d --name db -e B=1 redis\nssh gpu vllm serve a/b\ndocker exec v vllm serve a/c"
    )
    assert not {"image", "env"} & set(recipe) and "VLLM_A, because ssh does not pass" in said
    recipe = load(import_recipe("run.sh", server="2")[0])
    assert recipe["image"] == IMAGE and "env" not in recipe


def test_a_loop_of_unknown_length_keeps_what_came_before(imported):
    recipe, said = imported(
        'A=(--seed 1); while read -r f; do A+=(--middleware "$f"); done < list\n'
        'for ((i = 0; i < 600; i++)); do curl x && break; done; vllm serve a/b "${A[@]}"'
    )
    assert recipe["serve"] == {"seed": 1} and "--middleware" in said


def test_nothing_is_run(imported, desk):
    imported("touch a; X=$(touch b) `touch c`; echo > d; eval 'touch e'; vllm serve a/b <(touch f)")
    assert [file.name for file in desk.iterdir()] == ["run.sh"]


@pytest.mark.parametrize(
    "command",
    [
        "srun -N1 apptainer exec --nv --env VLLM_A=1 vllm.sif vllm serve a/b -tp 2",
        "tmux new -d -s vllm 'VLLM_A=1 vllm serve a/b -tp 2'",
        "VLLM_A=1 conda run -n vllm $PY -m vllm.entrypoints.openai.api_server --model a/b -tp 2",
        "sudo -u svc env VLLM_A=1 timeout 5h vllm serve a/b -tp 2",
        f"docker run -d --name v {IMAGE} sleep 1d\ndocker exec -e VLLM_A=1 v vllm serve a/b -tp 2",
        f"ID=$(docker run -de VLLM_A=1 $MORE --gpus all {IMAGE} a/b -tp 2)",
        f"ssh gpu <<'EOF'\n{shlex.join(['env', 'VLLM_A=1', 'vllm', 'serve', 'a/b', '-tp=2'])}\nEOF",
        "start() { VLLM_A=1 vllm serve a/b -tp 2; }",
    ],
    ids=range(8),
)
def test_launchers(imported, command):
    recipe, _ = imported(command)
    assert (recipe["model"], recipe["serve"]) == ("a/b", {"tensor_parallel_size": 2})
    assert recipe["env"] == {"VLLM_A": "1"}


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("vllm serve a/b --max-model-len 4096 keep", "stray word, `keep`"),
        ("echo 1\nmy_wrapper vllm serve a/b", "Line 2 of run.sh names vLLM"),
        ("exit 3\nvllm serve a/b", "stops on line 1"),
        ("M=$(cat name)\nvllm serve $M", "$(cat name) is not known"),
        ("if true; then\nvllm serve a/b", "is a shell syntax error"),
        ("bash serve.sh", "serve.sh cannot be read"),
        ("f() { f; }; f; vllm serve a/b", "nests too deeply"),
        ("echo 'seed: 1' >c; sed -i s/1/2/ c; vllm serve a/b --config c", "`sed` changes it"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_refused(imported, script, said):
    status, error = imported(script)
    assert status == 2 and said in error


def test_a_file_named_bare_is_found_in_the_scripts_folder(imported, desk):
    (desk / "m").mkdir()
    for name in ("t.jinja", "p.py", "auto"):
        (desk / "m" / name).touch()
    flags = "--chat-template t.jinja --tool-parser-plugin p.py --dtype auto"
    recipe, _ = imported(f"cd m\nvllm serve a/b {flags}")
    assert list(recipe["serve"].values()) == ["./m/t.jinja", "./m/p.py", "auto"]


def test_json_beside_dotted_keys_is_lost_as_it_is_in_vllm(imported):
    recipe, said = imported(
        """vllm serve a/b -cc.mode 3 -cc '{"cudagraph_mode": "FULL"}' """
        """-sc '{"model": "a/draft"}' -sc.method ngram -sc.num_speculative_tokens 2"""
    )
    assert recipe["serve"] == {"compilation_config.mode": 3} and "draft" not in recipe
    assert "the JSON of --compilation-config" in said and "the JSON of --speculative-config" in said


def test_every_middleware_is_kept(cli, desk):
    flags = ["--middleware", "a.b", "--middleware", "c.d", "--middleware", "e.f"]
    (desk / "r.yaml").write_text(cli("import", "vllm", "serve", "a/b", *flags).out)
    assert through_shell(cli("export", "r.yaml", "--offline").out)[0] == ["serve", "a/b", *flags]
