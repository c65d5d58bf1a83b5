package mcp

import (
	"context"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const progressInterval = 5 * time.Second

// withProgress reports the seconds that a call has taken, if its client asks. Many give up on one that is silent for a minute.
func withProgress(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		call, isCall := request.(*sdk.CallToolRequest)
		if !isCall || call.Params.GetProgressToken() == nil {
			return next(ctx, method, request)
		}
		var reporting sync.WaitGroup
		defer reporting.Wait() // since none may follow the answer
		answered := make(chan struct{})
		defer close(answered)
		reporting.Go(func() {
			for began := time.Now(); ; {
				select {
				case <-answered:
					return
				case <-time.After(progressInterval):
					_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Progress: time.Since(began).Seconds()})
				}
			}
		})
		return next(ctx, method, request)
	}
}
