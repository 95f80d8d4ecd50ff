<?php

declare(strict_types=1);

namespace LambdaJobs;

use Closure;
use Illuminate\Http\JsonResponse;
use Throwable;

/** The answer that lambda-jobs reads. */
final class Outcome
{
    /** @param Closure(): array<string, int|string> $run */
    public static function of(Closure $run): JsonResponse
    {
        // The caller may stop waiting, and a half-run job is worse than a late one.
        ignore_user_abort(true);
        set_time_limit(0);
        // What a job prints would spoil the answer.
        $level = ob_get_level();
        ob_start(fn (): string => '', 4096);
        try {
            return new JsonResponse($run());
        } finally {
            while (ob_get_level() > $level) {
                ob_end_clean();
            }
        }
    }

    /**
     * Answers from inside a job that must be stopped.
     *
     * @param  array<string, int|string>  $answer
     */
    public static function exitWith(array $answer): void
    {
        while (ob_get_level() > 0) {
            ob_end_clean();
        }
        (new JsonResponse($answer))->send();
        exit;
    }

    /** The message is left to Laravel's log: a query's error, for one, quotes its values. */
    public static function reason(Throwable $error): string
    {
        return sprintf('%s at %s:%d', get_debug_type($error), basename($error->getFile()), $error->getLine());
    }
}
