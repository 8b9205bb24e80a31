package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"pgcast/server/auth"
)

type tokenCommand struct {
	JWTSecret string        `name:"jwt-secret" help:"The shared secret. By default that of a running dev."`
	Role      string        `env:"-" default:"authenticated" help:"The token's role."`
	Sub       string        `env:"-" help:"The token's subject."`
	TTL       time.Duration `env:"-" name:"ttl" default:"1h" help:"How long the token is valid."`
	Claims    string        `env:"-" default:"{}" help:"More claims, as a JSON object."`
}

func (c *tokenCommand) Run(dir devDir) error {
	secret := cmp.Or(c.JWTSecret, dir.running().JWTSecret)
	if secret == "" {
		return errors.New("no secret to sign with: set PGCAST_JWT_SECRET, or start `pgcast dev` first")
	}
	now := time.Now()
	claims := map[string]any{"role": c.Role, "iat": now.Unix(), "exp": now.Add(c.TTL).Unix()}
	if c.Sub != "" {
		claims["sub"] = c.Sub
	}
	more := json.NewDecoder(strings.NewReader(c.Claims))
	more.UseNumber()
	if err := more.Decode(&claims); err != nil || claims == nil || more.More() {
		return errors.New(`--claims must be one JSON object, like '{"org": 7}'`)
	}
	token, err := auth.Sign(secret, claims)
	if err != nil {
		return err
	}
	_, err = fmt.Println(token)
	return err
}
