package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"pgcast/internal/localpg"
	"pgcast/server/auth"
)

const (
	// keysFile outlives dev, so that an application keeps working after a restart.
	keysFile = "keys.json"
	// runningFile is how other commands find dev.
	runningFile = "running.json"
)

// devDir is where dev keeps its files; empty means the default.
type devDir string

type devState struct {
	JWTSecret      string `json:"jwt_secret"`
	PublishableKey string `json:"publishable_key"`
	SecretKey      string `json:"secret_key"`
	DatabasePort   int    `json:"database_port,omitempty"`
	DatabaseURL    string `json:"database_url,omitempty"`
	Addr           string `json:"addr,omitempty"`
	URL            string `json:"url,omitempty"`
}

// fillMissingKeys uses dev's keys for those that are not set.
func (s devState) fillMissingKeys(keys *auth.Config) {
	keys.JWTSecret = cmp.Or(keys.JWTSecret, s.JWTSecret)
	keys.PublishableKey = cmp.Or(keys.PublishableKey, s.PublishableKey)
	keys.SecretKey = cmp.Or(keys.SecretKey, s.SecretKey)
}

func (d devDir) path(name string) (string, error) {
	dir := string(d)
	if dir == "" {
		var err error
		if dir, err = localpg.DefaultDir(); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, name), nil
}

func (d devDir) load(name string) (state devState, err error) {
	path, err := d.path(name)
	if err != nil {
		return state, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return state, err
	}
	if err := json.Unmarshal(text, &state); err != nil {
		return state, fmt.Errorf("read %s: %w", path, err)
	}
	return state, nil
}

func (d devDir) save(name string, state devState) error {
	path, err := d.path(name)
	if err != nil {
		return err
	}
	// Under root, Postgres runs as another user and must be able to pass through.
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return fmt.Errorf("%w; give dev a folder that it can write with --dev-dir", err)
	}
	text, err := json.MarshalIndent(state, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// running returns the settings of a dev that is running, or the zero value.
func (d devDir) running() devState {
	state, err := d.load(runningFile)
	if err != nil {
		return devState{}
	}
	// A dev that was killed leaves its file behind.
	conn, err := net.DialTimeout("tcp", state.Addr, time.Second)
	if err != nil {
		return devState{}
	}
	_ = conn.Close()
	return state
}
