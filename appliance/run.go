package appliance

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spindle/spindle/appliance/service"
)

// Run serves until ctx ends or the node meets a fault. It takes the process over: see [Start],
// and it collects garbage only when memory has grown.
func Run(ctx context.Context, c Config, newService func() service.Service) error {
	log := cmp.Or(c.Log, slog.Default())
	slow := time.AfterFunc(time.Second, func() { log.Info("starting: a long journal takes a while to replay") })
	n, err := Start(ctx, c, newService)
	if slow.Stop(); errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	defer collectRarely()()
	announceKeys(n.keySummary(), log)
	announce(n.Status(), log)
	select {
	case <-ctx.Done():
		log.Info("stopping")
	case <-n.Failed():
	}
	return n.Stop()
}

func announceKeys(s *KeySummary, log *slog.Logger) {
	if s == nil {
		return
	}
	for _, warning := range s.Warnings {
		log.Warn(warning)
	}
	log.Info("keys", "node", s.Node, "authority", s.Authority, "list_version", s.ListVersion, "clients", s.Clients, "expires", s.Expires)
}

func announce(s Status, log *slog.Logger) {
	for _, notice := range s.Notices {
		log.Warn(notice)
	}
	for _, missing := range s.Missing {
		log.Warn(missing)
	}
	for _, t := range s.Threads {
		log.Info("thread", "stages", strings.Join(t.Stages, ","), "cpus", t.Allowed, "wait", t.Wait)
	}
	log.Info("serving", "service", s.Service, "listen", s.Listen, "feed", s.Feed, "admin", s.Admin,
		"packet_path", s.PacketPath, "direct_io", s.DirectIO, "committed", s.Committed)
}
