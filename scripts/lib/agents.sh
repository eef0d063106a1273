# shellcheck shell=bash
# The real agents that tests/agents runs. They take 800 MB, and are kept between runs.

AGENT_PACKAGES=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0)

ensure_agents() {
    [[ -z ${SANDBOXER_TEST_AGENTS:-} ]] || return 0
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/sandboxer-test/agents
    if [[ $(cat "$folder/installed" 2>/dev/null) != "${AGENT_PACKAGES[*]}" ]]; then
        require npm
        say "Installing ${AGENT_PACKAGES[*]} in $folder"
        mkdir -p "$folder"
        quietly npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund "${AGENT_PACKAGES[@]}"
        # The one install script that is needed: it puts the program for this platform in place.
        quietly node "$folder/node_modules/@anthropic-ai/claude-code/install.cjs"
        echo "${AGENT_PACKAGES[*]}" >"$folder/installed"
    fi
    export SANDBOXER_TEST_AGENTS=$folder/node_modules/.bin
}
