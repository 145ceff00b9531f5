<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\QueueFullException;
use Baton\Support\Busy;
use Baton\TimeoutException;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Foundation\Exceptions\Handler;
use Illuminate\Foundation\Http\Events\RequestHandled;
use Illuminate\Http\Request;
use Illuminate\Routing\Events\RouteMatched;
use Illuminate\View\ViewException;
use Symfony\Component\HttpKernel\Exception\HttpException;

/** @internal Makes a busy lock that nobody catches a 409 or 429. The application's own callbacks come first. */
final class BusyResponses
{
    /** In a job, a command or after the response, no client is told, so it is reported as any exception. */
    private bool $hasClient = false;

    public function subscribe(Dispatcher $events): void
    {
        $events->listen(RouteMatched::class, function (): void {
            $this->hasClient = true;
        });
        $events->listen(RequestHandled::class, function (): void {
            $this->hasClient = false;
        });
    }

    public function addTo(ExceptionHandler $handler): void
    {
        if (!$handler instanceof Handler) {
            return;
        }
        $handler->reportable(fn (\Throwable $thrown): bool => !$this->hasClient || self::busy($thrown) === null);
        $handler->renderable(static function (\Throwable $thrown, Request $request) use ($handler): mixed {
            $busy = self::busy($thrown);
            return $busy === null ? null : $handler->render($request, self::exception(Busy::status($busy), $busy));
        });
    }

    public static function exception(int $status, \Throwable $cause): HttpException
    {
        return new HttpException($status, Busy::MESSAGE, $cause, Busy::HEADERS);
    }

    private static function busy(?\Throwable $thrown): ?\Throwable
    {
        return match (true) {
            $thrown instanceof TimeoutException, $thrown instanceof QueueFullException => $thrown,
            $thrown instanceof ViewException => self::busy($thrown->getPrevious()),
            default => null,
        };
    }
}
