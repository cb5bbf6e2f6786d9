package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"verbstress/internal/version"
)

func init() { subcommands = append(subcommands, newVersionCommand) }

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the commit that this binary was built from",
		Example: "  verbstress version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "verbstress %s (%s %s/%s)\n",
				version.Commit(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
