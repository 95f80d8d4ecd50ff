<?php

declare(strict_types=1);

namespace LambdaJobs;

use Closure;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Facade;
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
        // As in the console, links go to APP_URL, and not to the host that this request came to.
        $url = (string) config('app.url', 'http://localhost');
        $path = (string) parse_url($url, PHP_URL_PATH);
        app()->instance('request', Request::create($url, server: ['SCRIPT_FILENAME' => $path, 'SCRIPT_NAME' => $path]));
        Facade::clearResolvedInstance('request');
        // What a job prints would spoil the answer.
        $level = ob_get_level();
        ob_start(fn (): string => '', 4096);
        try {
            return new JsonResponse($run());
        } catch (Throwable $error) {
            // No job's error gets this far, so the cache is likely down. The caller will ask again.
            report($error);

            return new JsonResponse(['error' => self::reason($error)], 500);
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
